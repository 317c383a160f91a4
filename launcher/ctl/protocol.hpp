// Between dlrun-ctl and a head on the same host.
//
// The head listens on an abstract socket, which leaves no file and is listed in /proc/net/unix. Anyone can make or
// call such a socket, so each end checks the other's user id. A call is one frame of base/bytes.hpp each way:
//
//   describe | status [json] | stacks | signal NAME | stop | journal
//   ok TEXT | error MESSAGE HINT
//
// The head words the answers, so the two need not be of one release. That to "describe" is "ok" and the columns of
// `dlrun-ctl list` from HOST on.
#pragma once

#include <unistd.h>

#include <string>

#include "base/format.hpp"

namespace dlrun {

// The name goes on with "JOB/RANDOM".
inline std::string control_socket_prefix() { return format("dlrun-ctl/{}/", geteuid()); }

}  // namespace dlrun
