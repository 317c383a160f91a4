#pragma once

#include <string>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "plan/machine.hpp"

namespace dlrun {

// Whether discovery could find a GPU. It looks at variables and at whether a few files exist, so a machine without GPUs
// pays next to nothing.
bool may_have_gpus(const Environment& environment);

struct DiscoveryOptions {
  bool wants_cores = false;  // Even without GPUs.
  bool for_dry_run = false;  // Then the machine in HWLOC_XMLFILE has nothing to do with this process or its drivers.
};

// Finds what a process with this one's environment, cgroup and affinity may use. It loads the drivers' libraries, may
// initialise CUDA, and can block for ever: call it only in a process made for the purpose.
Result<Machine> discover_machine(DiscoveryOptions options);

}  // namespace dlrun
