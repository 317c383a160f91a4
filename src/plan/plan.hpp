#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "plan/network.hpp"

namespace dlrun {

// The GPUs that a node's workers see. Ids are opaque: indices, UUIDs or MIG names, as they were granted.
struct NodeGpus {
  std::vector<std::string> ids;
  bool narrowed = false;            // `ids` is not what the node's own environment shows, so dlrun sets the mask.
  bool rehearsal = false;           // Pretend nodes, with more ranks than this machine has GPUs.
  bool is_counted = false;          // -g says how many of them the job uses.
  std::vector<std::string> unused;  // Those that --gpus-per-task has taken out of `ids`.
};

struct NodePlan {
  int agent = 0;  // The position among the selected hosts. A host that gets no worker has no NodePlan.
  std::string host;
  int node_rank = 0;
  int first_rank = 0;
  int workers = 0;
  std::optional<NodeGpus> gpus;  // Absent until the node itself has been asked.
  std::string interface;         // Empty until the network has been chosen.
  Reachability reachability;

  // The position in gpus->ids of a worker's GPU; absent on a node without GPUs.
  std::optional<int> device_of(int local_rank) const {
    if (!gpus || gpus->ids.empty()) return std::nullopt;
    return local_rank % static_cast<int>(gpus->ids.size());
  }

  std::optional<std::string> gpu_of(int local_rank) const {
    const auto device = device_of(local_rank);
    if (!device) return std::nullopt;
    return gpus->ids[*device];
  }
};

struct Plan {
  std::vector<NodePlan> nodes;
  int world_size = 0;
  bool provisional = false;  // A node's count of workers may change once its GPUs are known.

  const NodePlan& node_of(int rank) const {
    return *std::partition_point(nodes.begin(), nodes.end(),
                                 [&](const NodePlan& node) { return node.first_rank + node.workers <= rank; });
  }
};

// What the first node has reserved for an attempt; 0 until then.
struct Ports {
  int master = 0;
  int jax = 0;
  int horovod = 0;
};

// What every node is told of the others.
struct World {
  int attempt = 0;
  int size = 0;
  std::vector<std::string> hosts;  // By node rank.
  std::vector<int> workers;        // By node rank.
  std::string master_address;      // Numeric. Empty until the network has been chosen.
  Ports ports;
  std::vector<std::string> addresses;  // By node rank, on that network. Other nodes than the first may get blanks.
  std::string resume_from;             // Empty if there is no checkpoint.

  // A bare IPv6 address breaks tcp://ADDRESS:PORT, so for one of those each node looks for a name that it can resolve.
  std::vector<std::string> master_names;
  std::vector<std::string> master_addresses;  // All that work.
  std::string master_name;                    // What this node has found.
};

inline World world_of(const Plan& plan) {
  World world{.size = plan.world_size};
  for (const auto& node : plan.nodes) {
    world.hosts.push_back(node.host);
    world.workers.push_back(node.workers);
  }
  return world;
}

}  // namespace dlrun
