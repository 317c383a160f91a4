#pragma once

#include <functional>

#include "head/launch.hpp"

namespace dlrun {

// What the front hands to the process that it guards.
struct FromFront {
  Descriptor lifeline;
  Descriptor input;  // The user's stdin; empty if no rank reads it.
  // Only in a head step.
  Descriptor terminal;
  pid_t batch_shell = 0;
};

// The process that the user's shell sees. It guards the launcher proper, and does all that concerns job control:
// signals, Ctrl-Z, and reading the terminal. So it can be stopped while the launcher goes on sending heartbeats.
// Returns the exit status, or dies of the signal that ended the job.
int run_front(const Launch& launch, std::function<void(FromFront)> launcher);

// The same as the terminal of a launcher in a step of its own; see head_step.hpp.
int run_front(const Launch& launch, const std::vector<Bootstrap>& bootstraps, pid_t batch_shell);

}  // namespace dlrun
