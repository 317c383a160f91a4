#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/result.hpp"

namespace dlrun {

// What the user has asked of srun already. dlrun leaves its own request out there, as srun rejects many such pairs.
struct UserOptions {
  bool sets_cpus = false;
  bool sets_memory = false;
  bool sets_gpus = false;
  bool sets_gres = false;  // GPUs or not.
};

// Reads the --slurm-arg words and srun's variables. Refuses what would break one agent a node, or the agents' streams.
Result<UserOptions> read_user_options(const std::vector<std::string>& arguments, const Environment& environment);

}  // namespace dlrun
