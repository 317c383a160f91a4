#include "head/station.hpp"

#include <unistd.h>

#include <array>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "net/dial.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

// How long a user who has asked for the end waits for a stuck node or a stalled reader, beyond the grace period.
constexpr Milliseconds kPatience = 5 * kSecond;
constexpr Milliseconds kShortPatience = kSecond;
constexpr Milliseconds kTimeToTidy = 5 * kSecond;

// A local agent whose watchdog was killed becomes the launcher's child, and has yet to remove its scratch.
void await_orphaned_agents() {
  await_children(kTimeToTidy, [own = process_name(getpid())](pid_t pid) { return process_name(pid) != own; });
}

// ssh itself delivers bytes intact.
std::string explain_broken_stdio(const std::string& reason) {
  if (reason != Channel::kDamaged && reason != Channel::kForeign) return reason;
  return "another process wrote to the agent's stdout; silence what the shell's start-up files run in the background";
}

}  // namespace

Station::Station(Setup setup)
    : launch_(setup.launch),
      console_(launch_.style, {.on_progress = [this] { on_console_progress(); },
                               .on_reader_gone = [this] { on_stop_signal(SIGPIPE); }}),
      secret_(setup.secret),
      branches_(first_branches(setup.agents, launch_.settings.nodes, launch_.transport.fan_out),
                launch_.transport.fan_out, launch_.settings.timeouts, as_string(secret_),
                {.on_report = [this](ReportEnvelope envelope) { on_message(std::move(envelope)); },
                 .on_branch_done =
                     [this] {
                       if (branches_.all_done()) on_branches_done();
                     },
                 .has_room = [this] { return console_.has_room(); },
                 .dial = dial_member,
                 .stdio_link =
                     [this](int agent, const Member& member) {
                       return bootstrap_set_.link_to(agent, member, launch_.settings.timeouts.rejoin > 0);
                     },
                 .explain_broken_stdio = explain_broken_stdio}),
      bootstraps_(std::move(setup.bootstraps)),
      bootstrap_set_(
          bootstraps_, std::move(setup.forked), launch_.settings.hosts, launch_.settings.timeouts.start + kPatience,
          {.on_announced = [this](int agent, Member member) { link_when_known(agent, std::move(member)); },
           .on_failure = [this](Error error) { on_failure(std::move(error)); },
           .on_host_failure = [this](int agent, Error error) { on_host_failure(agent, std::move(error)); },
           .on_tasks_failed = [this](const auto& nodes, Error error) { on_tasks_failed(nodes, std::move(error)); },
           .on_notice = [this](const std::string& text) { console_.say(Verbosity::kNormal, text); },
           .on_detail = [this](const std::string& text) { console_.say(Verbosity::kVerbose, text); }}),
      watchdog_(std::move(setup.front.lifeline),
                {.on_forwarded_signal = [this](int signal) { on_signal(signal); },
                 .on_own_signal = [this](auto signal) { on_own_signal(signal.number); },
                 .on_watchdog_gone = [this] { stop(SIGKILL, 0); }}),
      input_(setup.front.input ? Watch(std::move(setup.front.input), [this] { send_input(); }) : Watch()),
      patience_([this] { lose_patience(); }) {
  if (!setup.front.terminal) return;
  terminal_.emplace(
      std::move(setup.front.terminal), setup.front.batch_shell,
      TerminalLink::Handlers{
          .on_signal = [this](int signal) { on_signal(signal); },
          .on_bootstrap_exit = [this](pid_t pid, int status) { bootstrap_set_.on_bootstrap_exit(pid, status); },
          .on_gone = [this](bool has_script_ended) { on_terminal_gone(has_script_ended); }});
}

int Station::run() {
  begin();
  bootstrap_set_.start();
  run_event_loop();
  if (!outcome_) return kExitOwnFailure;
  int status = outcome_->exit_status();
  if (status == 0 && !console_.is_flushed()) status = kExitSignalBase + (stop_signal_ != 0 ? stop_signal_ : SIGTERM);
  return on_reported(*outcome_, status == 0 && console_.is_cut_short() ? kExitOwnFailure : status);
}

void Station::link_when_known(int agent, Member member) {
  if (const std::string& planned = launch_.settings.hosts[agent].name; !planned.empty()) member.name = planned;
  on_announced(agent, member.name);
  branches_.add_member(agent, std::move(member));
}

void Station::on_message(ReportEnvelope envelope) {
  if (const auto* output = std::get_if<Output>(&envelope.message)) {
    console_.write(*output);
  } else if (std::holds_alternative<InputWanted>(envelope.message)) {
    input_agent_ = envelope.agent;
    if (input_) input_.want({.read = true});
  } else {
    on_report(std::move(envelope));
  }
}

void Station::on_terminal_gone(bool has_script_ended) {
  has_script_ended ? on_signal(SIGTERM) : stop(SIGKILL, kShortPatience);
  bootstrap_set_.forget_bootstraps(!has_script_ended);
}

// `pkill -INT dlrun` reaches the front too, and must not count as a second Ctrl-C.
void Station::on_own_signal(int signal) {
  if (signal == SIGCHLD) bootstrap_set_.reap();
  if (signal == SIGTERM) on_signal(signal);
  if (signal == SIGUSR1 || signal == SIGUSR2) note_user_signal(signal, getpid());
}

void Station::note_user_signal(int signal, pid_t receiver) {
  if (user_signals_.note(signal, receiver, monotonic_now())) on_user_signal(signal);
}

void Station::on_signal(int signal) {
  if (signal == SIGUSR1 || signal == SIGUSR2) return note_user_signal(signal, getppid());
  if (signal == SIGTSTP || signal == SIGCONT) {
    return branches_.send({kEveryAgent, Signal{signal == SIGTSTP ? SIGSTOP : signal}});
  }
  // Ctrl-C kills a job that is stopping already, for whatever reason.
  if (signal == SIGINT && is_stopping()) return stop(SIGKILL, kShortPatience);
  if (stop_signal_ == 0) stop(signal, time_to_stop());
}

Milliseconds Station::time_to_stop() const {
  return outcome_ ? kShortPatience : launch_.settings.timeouts.grace + kPatience;
}

void Station::stop(int signal, Milliseconds patience) {
  if (stop_signal_ == 0) stop_signal_ = signal;
  patience_.start(patience);
  on_stop_signal(signal);
}

void Station::limit_stop() {
  if (!patience_.is_running()) patience_.start(time_to_stop());
}

void Station::on_console_progress() {
  branches_.grant_credit();
  if (reported_ && console_.is_flushed()) stop_event_loop();
}

void Station::send_input() {
  static std::array<char, 65536> buffer;
  const auto count = read_some(input_.descriptor(), buffer.data(), buffer.size());
  if (!count) return;
  input_.want({});
  branches_.send({input_agent_, Input{std::string(buffer.data(), *count)}});
}

void Station::conclude(const Outcome& outcome, bool any_node_lost) {
  any_node_lost_ = any_node_lost;
  outcome_ = outcome;
  branches_.close();
  bootstrap_set_.dismiss(any_node_lost, [this] { report(); });
}

void Station::report() {
  if (any_node_lost_) await_orphaned_agents();
  kill_descendants(kShortPatience);
  if (impatient_) patience_.start(kShortPatience);  // A stuck process may have used up the time meant for the report.
  std::optional<Error> failure = outcome_->failure;
  if (const auto& cause = outcome_->cause; cause && cause->kind == Cause::Kind::kNodeLost) {
    std::string& message = failure->message;  // Its first line names the node.
    message.insert(std::min(message.find('\n'), message.size()), bootstrap_set_.last_words(cause->agent.value()));
  }
  console_.finish(failure);
  reported_ = true;
  on_console_progress();
}

void Station::lose_patience() {
  if (reported_) return stop_event_loop();
  impatient_ = true;
  on_impatience();
  patience_.start(kShortPatience);
}

}  // namespace dlrun
