#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "net/announcement.hpp"
#include "net/secret.hpp"
#include "os/sockets.hpp"

namespace dlrun {

// The argument with which a head runs dlrun on another node: "--agent=" and "stdio", "ssh", "tcp", "enduring" or
// "outpost", which is an ssh relay. A node that has joined runs its own with "--agent=joined".
inline constexpr std::string_view kAgentFlag = "--agent=";

struct AgentMode {
  bool link_on_stdio = true;                         // Otherwise the parent calls over TCP.
  bool forked = false;                               // Stdio is a private socket pair, which needs no encryption.
  std::optional<Reach> listen = Reach::kEverywhere;  // Absent when no other agent will call.
  bool joined = false;  // Callers may probe it, but only stdio gives orders: the host knows the secret too.
  // Its ssh client may be lost with another node, in a job that can restart. So the end of stdin does not dismiss it,
  // and a further byte there does.
  bool endures = false;
  bool ssh_relay = false;   // It is no agent, but starts others.
  bool inside_ssh = false;  // The link on stdio is inside an SSH session, which encrypts it.
};

std::string agent_flag(AgentMode mode);
AgentMode parse_agent_flag(std::string_view flag);

struct Greeting {
  Introduction introduction;
  Secret key{};  // Only this process and the head have it.
};

// Prints the announcement and a new public key on stdout, and reads the head's from stdin. Absent if the head
// has given the job up.
std::optional<Greeting> greet_head(Announcement announcement, const Descriptor& lifeline);

// The life of a node's two processes, the watchdog and the agent. Prints an announcement on stdout, reads an
// introduction from stdin, and serves the job. Returns the watchdog's exit status.
int run_node(AgentMode mode);

// The same in a container, where the watchdog is not the process that was started. It drops signals whose sender
// `is_echo`.
int run_node(AgentMode mode, bool slurm_task, const std::function<bool(pid_t sender)>& is_echo);

bool is_slurm_task();

}  // namespace dlrun
