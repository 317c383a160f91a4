#pragma once

#include <string>
#include <string_view>

#include "base/environment.hpp"
#include "job/spec.hpp"
#include "plan/plan.hpp"

namespace dlrun {

// One worker, and all that its variables are derived from.
struct Seat {
  const JobSpec& job;
  const World& world;
  const NodePlan& node;
  int local_rank;
  std::string socket;  // These two are empty in a dry run.
  std::string scratch;

  int rank() const { return node.first_rank + local_rank; }
};

// What dlrun adds to `base`, the node's environment, for one worker. What is not known yet, as in a dry run, is left
// out.
Environment rank_variables(const Seat& seat, const Environment& base);

// Whether dlrun must set this variable itself, so that -x and --env-file may not.
bool is_reserved_variable(std::string_view name);

// The files of --log-dir: "out", "err", "error.json".
std::string log_path(const JobSpec& job, int rank, std::string_view suffix);

std::string rank_directory(const JobSpec& job, int rank);

// The tables behind rank_variables, one for each reader.
void add_torchrun_variables(const Seat& seat, Environment& variables);
void add_slurm_variables(const Seat& seat, Environment& variables);

}  // namespace dlrun
