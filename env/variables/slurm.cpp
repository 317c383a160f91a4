#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "variables/ranks.hpp"

namespace dlrun {
namespace {

// 2, 2, 2, 1 is "2(x3),1".
std::string run_lengths(const std::vector<int>& counts) {
  std::vector<std::string> runs;
  for (auto start = counts.begin(); start != counts.end();) {
    const auto end = std::find_if(start, counts.end(), [&](int count) { return count != *start; });
    runs.push_back(end - start == 1 ? std::to_string(*start) : format("{}(x{})", *start, end - start));
    start = end;
  }
  return join(runs, ",");
}

std::string ranks_of(const NodePlan& node) {
  std::string ranks = std::to_string(node.first_rank);
  for (int local_rank = 1; local_rank < node.workers; ++local_rank)
    ranks += format(",{}", node.first_rank + local_rank);
  return ranks;
}

}  // namespace

// Slurm's task is the agent. Frameworks that take their rank from these must see the worker, and Ignite checks them
// against torchrun's, so the whole set is rewritten.
void add_slurm_variables(const Seat& seat, Environment& variables) {
  const World& world = seat.world;
  variables["SLURM_PROCID"] = std::to_string(seat.rank());
  variables["SLURM_LOCALID"] = std::to_string(seat.shown_local_rank());
  variables["SLURM_GTIDS"] = ranks_of(seat.node);
  variables["SLURM_NODEID"] = std::to_string(seat.node.node_rank);
  variables["SLURM_NTASKS"] = variables["SLURM_NPROCS"] = variables["SLURM_STEP_NUM_TASKS"] =
      std::to_string(world.size);
  variables["SLURM_NTASKS_PER_NODE"] = std::to_string(seat.node.workers);
  variables["SLURM_TASKS_PER_NODE"] = variables["SLURM_STEP_TASKS_PER_NODE"] = run_lengths(world.workers);
  variables["SLURM_NNODES"] = variables["SLURM_STEP_NUM_NODES"] = std::to_string(world.hosts.size());
  variables["SLURM_STEP_NODELIST"] = join(world.hosts, ",");
}

}  // namespace dlrun
