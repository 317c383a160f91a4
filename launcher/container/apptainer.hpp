#pragma once

#include <string>
#include <vector>

#include "container/plan.hpp"
#include "os/spawn.hpp"

namespace dlrun {

// The command that runs this dlrun with `arguments` in the plan's container on this host. dlrun's own files are mounted
// in it, and `variables` are set. An error has one of the statuses in plan.hpp.
Result<Command> apptainer_command(const ContainerPlan& plan, const std::vector<std::string>& arguments,
                                  const Environment& variables);

}  // namespace dlrun
