#pragma once

// libpmix cannot be given a socket, and over TCP it believes the user id that a caller states. So this program defines
// listen() and accept() for it. The first swaps libpmix's socket for the agent's, on which the ranks are already
// waiting. The second has the kernel name each caller.

#include "base/time.hpp"
#include "features/mpi/program/parent.hpp"
#include "os/descriptor.hpp"

namespace dlrun::listener {

// Before PMIx_server_init. The listener begins shut, and callers wait while it is.
void install(Descriptor listener, const Parent& parent);

// Whether libpmix has taken the socket.
bool is_in_use();

void open();
void shut();

// Blocks until all who came in have hung up.
void await_departures(Milliseconds limit);

}  // namespace dlrun::listener
