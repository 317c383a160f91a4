#include "agent/entry.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/agent.hpp"
#include "agent/staged_copy.hpp"
#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kSweepLimit = 2 * kSecond;
constexpr unsigned kSecondsToGiveUpClaim = 2;

Announcement introduce(AgentMode mode, int port) {
  const Environment environment = current_environment();
  Announcement announcement{
      .name = lookup(environment, "SLURMD_NODENAME").value_or(own_host_name()),
      .index = parse_in_range(lookup(environment, "SLURM_NODEID").value_or(""), 0, kMaxHosts).value_or(0),
      .contact = {random_id(), port}};
  if (mode.link_on_stdio) return announcement;
  if (mode.listen == Reach::kEverywhere) {
    for (const auto& interface : list_interfaces()) {
      if (!interface.is_loopback()) announcement.contact.addresses.push_back(interface.address);
    }
  }
  announcement.contact.addresses.emplace_back("127.0.0.1");  // The caller may be on this very machine.
  return announcement;
}

void run_agent(AgentMode mode, bool slurm_task, ScratchSpace& scratch, Descriptor lifeline) {
  raise_descriptor_limit();
  BoundSocket listener = mode.listen ? listen_on_free_port(*mode.listen) : BoundSocket();
  const Announcement announcement = introduce(mode, listener.port);
  const auto greeting = greet_launcher(announcement, lifeline);
  if (!greeting) return remove_staged_copy();
  if (slurm_task) expect_broadcast(greeting->introduction.launcher);

  Agent::Setup setup{greeting->key, greeting->introduction.patience, announcement.contact, std::move(lifeline),
                     std::move(listener.socket)};
  setup.slurm_task = slurm_task;
  setup.obeys_callers = !mode.joined;
  setup.endures = mode.endures;
  if (mode.link_on_stdio) {
    setup.stdio = std::make_shared<Link>(
        mode.forked ? Channel::private_pair() : Channel(Channel::Role::kCallee, greeting->key, setup.contact.id),
        duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO));
  }
  Agent agent(std::move(setup), scratch);
  run_event_loop();
  kill_descendants(kSweepLimit);
  scratch.remove();
  remove_broadcast();
  remove_staged_copy();
  alarm(kSecondsToGiveUpClaim);  // The file system may be what has failed. A claim that stays expires by itself.
  agent.give_up_claim();
  _exit(0);  // A background thread may still use the agent.
}

}  // namespace

std::string agent_flag(AgentMode mode) {
  return format("{}{}", kAgentFlag,
                mode.ssh_relay       ? "outpost"
                : mode.endures       ? "enduring"
                : mode.link_on_stdio ? "stdio"
                                     : "tcp");
}

AgentMode parse_agent_flag(std::string_view flag) {
  flag.remove_prefix(kAgentFlag.size());
  return {.link_on_stdio = flag != "tcp" && flag != "enduring",
          .joined = flag == "joined",
          .endures = flag == "enduring",
          .ssh_relay = flag == "outpost"};
}

// Reads no further than the introduction, since the link's handshake follows it.
std::optional<Greeting> greet_launcher(Announcement announcement, const Descriptor& lifeline) {
  const KeyPair keys;
  announcement.key = keys.public_key();
  write_all(STDOUT_FILENO, encode_announcement(announcement));
  std::string text(Introduction::kEncodedSize, '\0');
  for (std::size_t filled = 0; filled < text.size();) {
    std::array<pollfd, 2> watched{{{STDIN_FILENO, POLLIN, 0}, {lifeline.get(), POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), 10 * kMinute) == 0 || watched[1].revents != 0) return std::nullopt;
    const auto count = read_some(STDIN_FILENO, &text[filled], text.size() - filled);
    if (count == 0) return std::nullopt;
    filled += count.value_or(0);
  }
  const auto introduction = decode_introduction(text);
  if (!introduction) return std::nullopt;
  return Greeting{*introduction, keys.agree(introduction->launcher)};
}

int run_node(AgentMode mode) {
  const bool slurm_task = process_name(getppid()) == "slurmstepd";
  ScratchSpace scratch;
  Watchdog watchdog([&](Descriptor lifeline) { run_agent(mode, slurm_task, scratch, std::move(lifeline)); });
  // Slurm itself ends a step whose srun has gone, so a frozen agent needs no watching there.
  const int upstream = slurm_task || mode.endures ? -1 : STDIN_FILENO;
  const int status = watchdog.watch([&](ReceivedSignal signal) { watchdog.forward(signal.number); }, upstream);
  scratch.remove();
  if (WIFSIGNALED(status)) write_all(STDERR_FILENO, format("dlrun: the agent {}\n", describe_wait_status(status)));
  return status == 0 ? 0 : kExitOwnFailure;
}

}  // namespace dlrun
