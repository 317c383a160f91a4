#pragma once

#include "os/descriptor.hpp"
#include "root/launch.hpp"

namespace dlrun {

// The root of the tree. It starts the agents, feeds events to the Controller and carries out its actions, and exits
// with the job's status. `input` delivers the user's stdin; it is empty if no rank reads it.
[[noreturn]] void run_launcher(const Launch& launch, const std::vector<Carrier>& carriers, Descriptor lifeline,
                               Descriptor input);

}  // namespace dlrun
