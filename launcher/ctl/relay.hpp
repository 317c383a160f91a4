// Reaches the launchers on a Slurm job's nodes, by running this program there as a step of that job. Slurm checks the
// user, so no port, secret or shared folder is needed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ctl/local.hpp"

namespace dlrun::ctl {

// dlrun-ctl --relay JOB REQUEST... does ask_here, and prints as_relayed.
inline constexpr std::string_view kRelayFlag = "--relay";

struct Route {
  std::string slurm_job;  // Its number, or 120+1 for a component of a heterogeneous job.
  std::string host;       // Empty for all its nodes.
  int nodes = 1;
};

struct Relayed {
  std::vector<std::pair<std::string, Answer>> answers;  // Each with Slurm's name for its node.
  std::string problem;
};

// One result for each route.
std::vector<Relayed> ask_through_slurm(const std::vector<Route>& routes, const std::string& job, const Fields& request);

std::string as_relayed(const std::vector<Answer>& answers);

}  // namespace dlrun::ctl
