#pragma once

#include <vector>

#include "base/result.hpp"
#include "cli/request.hpp"

namespace dlrun {

struct HostChoice {
  HostSet hosts;
  Via via = Via::kLocal;
  bool allocate = false;
  int nodes = 0;  // How many of the hosts an attempt should have; 0 for all.
};

// Picks the source of hosts and the way to reach them. In order: --simulate, the flags that name hosts, a scheduler's
// allocation, a new allocation from Slurm, this machine.
Result<HostChoice> choose_hosts(const Request& request, const Environment& environment, std::vector<Note>& notes);

}  // namespace dlrun
