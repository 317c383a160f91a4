#pragma once

#include <vector>

namespace dlrun {

// The CPUs that this process may run on. Sorted.
std::vector<int> own_cpus();

// Where a new process should run and allocate. It is made before the fork, so that apply() needs system calls only.
class Affinity {
 public:
  Affinity() = default;

  // No CPUs, or a negative node, leave that part as it is.
  Affinity(const std::vector<int>& cpus, int memory_node);

  // The node is preferred, not enforced, and a memory policy that the user has set (numactl) stays. Failure is no
  // reason not to run: a container may forbid either call.
  void apply() const;

 private:
  std::vector<unsigned long> cpus_;
  std::vector<unsigned long> nodes_;
};

}  // namespace dlrun
