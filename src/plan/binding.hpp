#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "plan/machine.hpp"
#include "plan/plan.hpp"

namespace dlrun {

// Dividing a node's granted cores among its ranks.
//
// Each GPU of the machine's pool has cores of its own, and a rank gets those of its GPUs. So runs on different GPUs
// keep off each other's cores without knowing of each other. Where that does not work out, the cores are divided among
// the ranks, and none gets less than its share: the cores over the ranks, or over the pool if that is less.

using CoreList = std::vector<int>;  // Positions in Machine::cores.

struct CoreShares {
  std::vector<CoreList> of_rank;
  bool some_are_far = false;
};

// `slots` are each rank's positions in the pool. Absent if a rank would be left without a core of its own.
std::optional<CoreShares> cores_of_gpus(const Machine& machine, const std::vector<std::vector<int>>& slots);

// Equal and disjoint sets, each as large as the cores near the ranks' `places` allow, and topped up from further away
// if that is less than a share. There must be a core for each rank.
CoreShares divide_cores(const Machine& machine, const std::vector<Locality>& places);

// Each rank gets all the cores near its place, or all there are if those are too few for their ranks' shares.
CoreShares pool_cores(const Machine& machine, const std::vector<Locality>& places);

enum class CpuBind : std::uint8_t { kGpu, kNuma, kNone, kSocket };

struct BindOptions {
  std::optional<CpuBind> cpus;  // Absent for the default: kGpu on a node with GPUs, else kNone.
  bool one_gpu = false;
  bool virtual_local_rank = false;
  int gpus_per_worker = 1;  // Above 1 only with one_gpu.
  std::optional<int> cpus_per_worker;
};

struct RankBinding {
  std::vector<int> cpus;  // Empty to leave the rank on all the granted ones.
  int numa_node = -1;     // Where a bound rank prefers its memory; for one that is not bound, just where its GPU is.
  std::string nic;
  std::vector<std::string> gpus;  // All that it sees, its own first; empty unless it has several to itself.
};

struct NodeBinding {
  std::vector<RankBinding> ranks;
  bool one_gpu = false;
  std::vector<std::string> notes;    // What could not be done as asked.
  std::vector<std::string> details;  // The same, where nobody asked and little is lost.
};

NodeBinding bind_node(const Machine& machine, const NodePlan& node, const BindOptions& options);

// "0-3,48-51". `numbers` are sorted.
std::string describe_ranges(const std::vector<int>& numbers);

}  // namespace dlrun
