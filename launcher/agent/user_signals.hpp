#pragma once

#include <sys/types.h>

namespace dlrun {

// Sends the signal to the rank, or if that is a wrapper which would die of it, to the outermost processes below that
// expect it. False if there is none, and nothing was sent.
bool pass_signal(pid_t rank, int signal);

}  // namespace dlrun
