#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "cli/request.hpp"
#include "os/descriptor.hpp"
#include "plan/placement.hpp"

namespace dlrun {

// Slurm ends a whole step when it cannot start one of its tasks. So a job that can do with `fewest` of its allocation's
// nodes first tries them in a short step, and this removes those that do not answer. If too few are left it removes
// none, and the job's own srun tells why. It blocks.
void keep_live_nodes(std::vector<Host>& hosts, int fewest, const Timeouts& timeouts, const Environment& environment,
                     std::vector<Note>& notes);

// Spreads the runs of one Slurm job that each need only some of its nodes, as srun spreads its steps.
//
// Such runs are started on one host. Each tells the others there how many GPUs it plans to use on which node, with
// abstract sockets that last as long as it does. This only guides the choice; features/devices/gpu_claims.hpp keeps
// runs apart.

// Other runs wait with their choice for as long as one exists.
class NodeLoads {
 public:
  explicit NodeLoads(const Environment& environment);

  // Moves the nodes that have too few GPUs free to the end, the busiest last.
  void prefer_free(std::vector<Host>& hosts, const Shape& shape) const;

  // Adds this run's load, until the process ends.
  void add(const std::vector<Host>& hosts, const Shape& shape) const;

 private:
  std::string prefix_;
  Descriptor lock_;
  std::map<std::string, int> loads_;  // By the digest of a node's name.
};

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
