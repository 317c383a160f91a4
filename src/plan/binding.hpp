#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plan/machine.hpp"
#include "plan/plan.hpp"

namespace dlrun {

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
