#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "plan/plan.hpp"

namespace dlrun {

// A rank that a flag mentions, and which must therefore exist.
struct NamedRank {
  std::string flag;
  int rank = 0;
};

// The counts that the user asked for.
struct Shape {
  std::optional<int> nodes;
  std::optional<int> gpus_per_node;
  std::optional<int> workers_per_node;
  std::optional<int> workers;
  bool pretend_gpus = false;
  std::vector<NamedRank> named_ranks;
  std::optional<Counted> counted;
  std::optional<int> gpus_per_worker;
  bool spread = false;         // `workers` go evenly over the nodes, rather than filling them in order.
  bool oversubscribe = false;  // `workers` may outnumber the slots.

  std::optional<int> per_node() const { return gpus_per_node ? gpus_per_node : workers_per_node; }

  // The number of nodes, where the counts alone settle it.
  std::optional<int> implied_nodes() const;
};

// The GPUs granted on one node; absent when only that node can tell.
using Grant = std::optional<std::vector<std::string>>;

// Keeps the hosts that need an agent.
Result<HostSet> select_hosts(HostSet offered, const Shape& shape);

// Numbers the ranks by node, in the order of `hosts`. `grants` has one entry for each host.
Result<Plan> make_plan(const std::vector<Host>& hosts, const Shape& shape, const std::vector<Grant>& grants);

// Has the node's ranks use these GPUs, and see no others.
void assign_gpus(NodePlan& node, std::vector<std::string> ids, const Shape& shape);

// A host's name for messages, also before Slurm has allocated it.
std::string host_label(const Host& host, int index);

}  // namespace dlrun
