#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/resource_limit.hpp"

namespace dlrun {

// What the workers inherit from the user's shell besides its variables.
struct UserContext {
  std::optional<int> umask;
  std::vector<ResourceLimit> limits;
  std::string python_folder;  // Where PATH leads to Python; empty if that is the system's.
  bool via_srun = false;      // Slurm has brought all this to the agents, and applied the site's rules to it.
};

}  // namespace dlrun
