#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "plan/plan.hpp"

namespace dlrun {

// Reads the hostfiles of Open MPI, Hydra, DeepSpeed, Horovod and Slurm. No line means one thing in one of them and
// another in the next, apart from a bare name, so one grammar serves all: see docs/hosts.md.
Result<HostSet> read_hostfile(const std::string& path);

// One value for each -H given, such as "a:4,b:4" or "n[01-16]".
Result<HostSet> parse_host_option(const std::vector<std::string>& values);

}  // namespace dlrun
