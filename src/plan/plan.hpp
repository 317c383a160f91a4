#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "plan/network.hpp"

namespace dlrun {

// What --nproc-per-node counts on each node when it is given a word.
enum class Counted : std::uint8_t { kGpus, kCpus, kGpusElseCpus };

// One node as its source describes it, before anything has run there.
struct Host {
  std::string name;    // Empty while Slurm has yet to allocate the node.
  std::string origin;  // Where it was named, for messages: "hosts.txt:3", "-H", "SLURM_JOB_NODELIST".
  std::string user;    // For ssh; empty for the default.
  std::optional<int> port;

  std::optional<int> slots;      // Written by the user: the default number of workers, and a cap on the GPUs used.
  std::optional<int> max_slots;  // A ceiling that no flag may exceed.
  std::optional<int> tasks;      // A scheduler's CPU-side figure: the default only on a node without GPUs.
  std::optional<int> gpu_count;  // What the scheduler granted, where it says.

  // Positions among the node's GPUs (or its slots, without GPUs), from --include and --exclude. Sorted and unique.
  std::vector<int> included_devices;  // Empty means all.
  std::vector<int> excluded_devices;

  int component = 0;  // Of a heterogeneous Slurm job.

  // What the Slurm job has on the node besides GPUs, as --gres takes it. Absent unless Slurm's controller has answered.
  std::optional<std::string> other_gres;

  // A node that has joined with a command line of its own has one of the first two, which wins over all else.
  std::optional<int> workers;
  std::optional<Counted> counted;
  bool one_gpu_each = false;  // `workers` is that of -g.

  std::optional<int> cpus;  // Those that dlrun may use there, once the node has said.
};

// What every source of hosts gives. No name occurs twice.
struct HostSet {
  std::string source;  // "hostfile", "hosts", "slurm", "pbs", "lsf", "sge", "simulate" or "local".
  std::vector<Host> hosts;
  std::optional<std::int64_t> end_time;  // When the scheduler ends the job, in seconds since the epoch.
};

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
