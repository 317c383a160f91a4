#pragma once

#include <optional>
#include <string_view>

#include "os/sockets.hpp"

namespace dlrun {

// The argument with which a launcher runs dlrun on another node: "--agent=stdio", "--agent=tcp". A node that has joined
// runs its own with "--agent=joined".
inline constexpr std::string_view kAgentFlag = "--agent=";

struct AgentMode {
  bool link_on_stdio = true;                         // Otherwise the parent calls over TCP.
  bool forked = false;                               // Stdio is a private socket pair, which needs no encryption.
  std::optional<Reach> listen = Reach::kEverywhere;  // Absent when no other agent will call.
  bool joined = false;  // Callers may probe it, but only stdio gives orders: the host knows the secret too.
};

// The life of a node's two processes, the guard and the agent. Prints an announcement on stdout, reads a bootstrap from
// stdin, and serves the job. Returns the guard's exit status.
int run_node(AgentMode mode);

}  // namespace dlrun
