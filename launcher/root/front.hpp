#pragma once

#include "root/launch.hpp"

namespace dlrun {

// The process that the user's shell sees. It guards the launcher proper, and does all that concerns job control:
// signals, Ctrl-Z, and reading the terminal. So it can be stopped while the launcher goes on sending heartbeats.
// Returns the exit status, or dies of the signal that ended the job.
int run_front(const Launch& launch, const std::vector<Carrier>& carriers);

}  // namespace dlrun
