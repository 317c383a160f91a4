#include "agent/agent.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/control_relay.hpp"
#include "agent/node_attempt.hpp"
#include "agent/node_head.hpp"
#include "agent/witness.hpp"
#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "machine/installation.hpp"
#include "net/dial.hpp"
#include "net/listener.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/watchdog.hpp"
#include "sync/node_sync.hpp"
#include "workers/setup.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kSweepLimit = 2 * kSecond;
constexpr unsigned kSecondsToLeave = 2;

// Connects an AgentCore to this machine: sockets, signals, timers and the attempt's processes.
class Agent final : private NodeSystem {
 public:
  Agent(AgentMode mode, bool is_slurm_task, const Greeting& greeting, const Contact& contact, ScratchSpace& scratch,
        Descriptor lifeline, Descriptor listener)
      : mode_(mode),
        secret_(greeting.key),
        core_({greeting.introduction.timeout, static_cast<bool>(listener), is_slurm_task, mode.endures}, *this),
        context_{contact, scratch, [this](Report message) { core_.report(std::move(message)); }},
        watchdog_(
            std::move(lifeline),
            {.on_forwarded_signal = [this](int signal) { core_.on_signal(signal, AgentCore::Receiver::kWatchdog); },
             .on_own_signal = [this](ReceivedSignal signal) { on_own_signal(signal); },
             .on_watchdog_gone = [this] { core_.on_watchdog_gone(); }}) {
    sync().connect({.answer =
                        [this](int agent, SnapshotPiece piece) {
                          core_.pass_down({agent, std::move(piece)});
                        },
                    .pass_up =
                        [this](int agent, SnapshotWanted request) {
                          core_.pass_up({agent, std::move(request)});
                        }});
    core_.begin();
    if (listener) take_calls(std::move(listener));
    if (!mode.link_on_stdio) {
      watch_starter();
      return;
    }
    Channel channel = mode.forked ? Channel::private_pair() : Channel(Channel::Role::kCallee, secret_, contact.id);
    if (mode.inside_ssh) channel.leave_bodies_to_carrier();
    // The pipe that sshd makes is a little too small for one full frame of output.
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, static_cast<int>(kOutputWindow / 2));
    stdio_ = std::make_shared<Link>(std::move(channel), duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO));
    stdio_->set_handlers(
        {.on_link_message = [this](const LinkEnvelope& first) { core_.on_first_message(stdio_, first); },
         .on_broken = [](const std::string&) { stop_event_loop(); }});
  }

  // Call once the loop has stopped. The daemons of --setup get a moment to tidy up, but no rank may use that time.
  void end_processes() {
    const NodeSetup& setup = context_.lasting<NodeSetup>();
    if (setup.process() != 0) {
      kill_descendants(kSweepLimit, [&](pid_t pid) { return pid == setup.process(); });
      setup.terminate();
    }
    kill_descendants(kSweepLimit);
  }

  // Call once the loop has stopped and the workers are dead. It may block.
  void on_leave() {
    if (attempt_) attempt_->on_leave();
    for (const auto& hook : context_.on_leave) hook();
  }

 private:
  Milliseconds now() const override { return monotonic_now(); }
  void wake_at(std::optional<Milliseconds> time) override { timer_.set(time); }
  void stop_listening() override { listener_.reset(); }
  void outlive_starter() override { watchdog_.have_watchdog_ignore_upstream(); }
  void leave() override { stop_event_loop(); }
  void note_terminated() override { attempt_->note_terminated(); }
  void resume_output() override { attempt_->output().resume(); }
  bool is_output_drained() const override { return attempt_->output().is_drained(); }
  bool serve(int agent, const SnapshotWanted& request) override { return sync().serve(agent, request); }
  NodeSync& sync() { return context_.lasting<NodeSync>(); }

  void take_calls(Descriptor socket) {
    listener_.emplace(std::move(socket), secret_, context_.contact.id, [this](const auto& link, const auto& first) {
      mode_.joined ? link->close() : core_.on_first_message(link, first);
    });
  }

  Contact listen() override {
    if (!listener_) {
      BoundSocket bound = listen_on_free_port(Reach::kEverywhere);
      context_.contact.port = bound.port;
      take_calls(std::move(bound.socket));
    }
    return {context_.contact.id, context_.contact.port};
  }

  void start_head(std::string inheritance) override {
    head_.emplace(inheritance, watchdog_, [this](Error reason) { core_.on_head_exit(std::move(reason)); });
  }

  void ask_witness(const std::string& file, std::function<void(Witness)> on_done) override {
    background_.run([file] { return make_witness_file(file, Witness::kFoundVoters); }, std::move(on_done));
  }

  std::shared_ptr<void> dial(const Member& child, Milliseconds limit, Branches::OnDialled on_done) override {
    return dial_member(child, limit, std::move(on_done));
  }

  void on_adopted(const Adopt& adoption) override {
    place_ = {adoption.agent, {adoption.members.at(0)}, adoption.fan_out, adoption.timeouts};
    secret_ = as_secret(adoption.secret);
    control_.on_new_parent();
    if (listener_) listener_->change_secret(secret_);
    // A frozen agent would not notice that the job has gone on without it.
    if (adoption.timeouts.rejoin > 0) watchdog_.have_watchdog_kill_if_frozen(adoption.timeouts.node);
  }

  void watch_starter() override {
    if (starter_) return;
    starter_ = Watch(duplicate(STDIN_FILENO), [this] {
      std::array<char, 4096> ignored{};
      const auto count = read_some(starter_.descriptor(), ignored.data(), ignored.size());
      if (!count) return;
      if (*count > 0 && !mode_.endures) return remove_broadcast();  // The bytes are for nodes that have no dlrun.
      starter_.want({});
      core_.on_starter_event(*count > 0);
    });
    starter_.want({.read = true});
  }

  void obey(Order order) override {
    if (auto* test = std::get_if<CheckOrder>(&order)) return dlrun::obey(context_, std::move(*test));
    if (const auto* answer = std::get_if<ControlAnswer>(&order)) return control_.on_answer(*answer);
    if (auto* piece = std::get_if<SnapshotPiece>(&order)) return sync().on_piece(std::move(*piece));
    if (const auto* request = std::get_if<Probe>(&order)) {
      if (request->delay == 0) return probe(*request);
      return probe_delay_.emplace([this, delayed = *request] { probe(delayed); }).start(request->delay);
    }
    auto* preparation = std::get_if<Prepare>(&order);
    if (preparation == nullptr) return attempt_->obey(std::move(order));
    if (mode_.listen && !mode_.joined) control_.listen(preparation->job.id);
    probe_delay_.reset();
    probe_.reset();
    attempt_.reset();  // First, since the next one may need its ports.
    attempt_ = std::make_unique<NodeAttempt>(core_, context_, place_, std::move(*preparation));
  }

  void probe(const Probe& request) {
    probe_ = std::make_unique<Dial>(request.target, secret_, request.limit, request.settle,
                                    [this, round = request.round](std::vector<Route> routes, const auto&) {
                                      core_.report(Probed{round, std::move(routes)});
                                    });
  }

  void on_own_signal(ReceivedSignal signal) {
    if (signal.number == SIGCHLD) return attempt_ ? attempt_->reap() : void();
    const bool is_slurms = process_name(signal.sender) == "slurmstepd";
    core_.on_signal(signal.number, is_slurms ? AgentCore::Receiver::kWholeStep : AgentCore::Receiver::kAgent);
  }

  const AgentMode mode_;
  Secret secret_;  // What a caller must prove: at first the key agreed with the head, and then the job's.
  AgentCore core_;
  AgentContext context_;
  WatchdogLink watchdog_;
  Timer timer_{[this] { core_.on_time(); }};
  Watch starter_;  // Stdin, whose end means that srun, ssh or the head has gone.
  std::shared_ptr<Link> stdio_;
  std::optional<Listener> listener_;
  std::optional<Timer> probe_delay_;
  std::unique_ptr<Dial> probe_;
  ControlRelay control_{[this](ControlCall call) { core_.report(std::move(call)); }};

  std::optional<NodeHead> head_;
  BackgroundTasks background_;
  Adopt place_;
  std::unique_ptr<NodeAttempt> attempt_;
};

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
  const auto greeting = greet_head(announcement, lifeline);
  if (!greeting) return remove_staged_copy();
  if (slurm_task) expect_broadcast(greeting->introduction.head_key);

  Agent agent(mode, slurm_task, *greeting, announcement.contact, scratch, std::move(lifeline),
              std::move(listener.socket));
  run_event_loop();
  agent.end_processes();
  scratch.remove();
  remove_broadcast();
  remove_staged_copy();
  alarm(kSecondsToLeave);  // The file system may be what has failed. A lease that stays expires by itself.
  agent.on_leave();
  _exit(0);  // A background thread may be stalled.
}

}  // namespace

std::string agent_flag(AgentMode mode) {
  return format("{}{}", kAgentFlag,
                mode.ssh_relay       ? "outpost"
                : mode.endures       ? "enduring"
                : mode.inside_ssh    ? "ssh"
                : mode.link_on_stdio ? "stdio"
                                     : "tcp");
}

AgentMode parse_agent_flag(std::string_view flag) {
  flag.remove_prefix(kAgentFlag.size());
  return {.link_on_stdio = flag != "tcp" && flag != "enduring",
          .joined = flag == "joined",
          .endures = flag == "enduring",
          .ssh_relay = flag == "outpost",
          .inside_ssh = flag == "ssh"};
}

// Reads no further than the introduction, since the link's handshake follows it.
std::optional<Greeting> greet_head(Announcement announcement, const Descriptor& lifeline) {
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
  return Greeting{*introduction, keys.agree(introduction->head_key)};
}

bool is_slurm_task() { return process_name(getppid()) == "slurmstepd"; }

int run_node(AgentMode mode) {
  return run_node(mode, is_slurm_task(), [](pid_t) { return false; });
}

int run_node(AgentMode mode, bool slurm_task, const std::function<bool(pid_t)>& is_echo) {
  ScratchSpace scratch;
  Watchdog watchdog([&](Descriptor lifeline) { run_agent(mode, slurm_task, scratch, std::move(lifeline)); });
  // Slurm itself ends a step whose srun has gone, so a frozen agent needs no watching there.
  const int upstream = slurm_task || mode.endures ? -1 : STDIN_FILENO;
  const int status = watchdog.watch(
      [&](ReceivedSignal signal) {
        if (!is_echo(signal.sender)) watchdog.forward(signal.number);
      },
      upstream);
  scratch.remove();
  if (WIFSIGNALED(status)) write_all(STDERR_FILENO, format("dlrun: the agent {}\n", describe_wait_status(status)));
  return status == 0 ? 0 : kExitOwnFailure;
}

}  // namespace dlrun
