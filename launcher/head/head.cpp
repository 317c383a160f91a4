#include "head/head.hpp"

#include <unistd.h>

#include <csignal>

#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "head/kept_output.hpp"
#include "net/dial.hpp"
#include "os/processes.hpp"
#include "sync/relocation.hpp"

namespace dlrun {
namespace {

// How long a user who has asked for the end waits for a stuck node or a stalled reader, beyond the grace period.
constexpr Milliseconds kStopTimeout = 5 * kSecond;
constexpr Milliseconds kKillTimeout = kSecond;
constexpr Milliseconds kTimeToTidy = 5 * kSecond;

// A local agent whose watchdog was killed becomes the head's child, and has yet to remove its scratch.
void await_orphaned_agents() {
  await_children(kTimeToTidy, [own = process_name(getpid())](pid_t pid) { return process_name(pid) != own; });
}

// ssh itself delivers bytes intact.
std::string explain_broken_stdio(const std::string& reason) {
  if (reason != Channel::kDamaged && reason != Channel::kForeign) return reason;
  return "another process wrote to the agent's stdout; silence what the shell's start-up files run in the background";
}

}  // namespace

Head::Setup set_up_head(const Launch& launch, std::vector<Bootstrap> bootstraps,
                        std::vector<StartedBootstrap> started) {
  raise_descriptor_limit();
  if (started.empty()) started = BootstrapSet::fork_local_bootstraps(bootstraps);
  return {launch, std::move(bootstraps), std::move(started), {0, static_cast<int>(launch.settings.hosts.size())}};
}

Head::Head(Setup setup, std::function<void(HeadMessage)> send, Front* front)
    : launch_(setup.launch),
      terminal_(std::move(send)),
      front_(front),
      secret_(setup.secret),
      branches_(first_branches(setup.agents, launch_.settings.nodes, launch_.transport.fan_out),
                launch_.transport.fan_out, launch_.settings.timeouts, as_string(secret_),
                {.on_report = [this](ReportEnvelope envelope) { on_report(std::move(envelope)); },
                 .on_branch_done =
                     [this] {
                       if (branches_.all_done()) decider_->handle(BranchesDone{});
                     },
                 .has_room = [this] { return has_room(); },
                 .dial = dial_member,
                 .stdio_link =
                     [this](int agent, const Member& member) {
                       return bootstrap_set_.link_to(agent, member, launch_.settings.timeouts.rejoin > 0);
                     },
                 .explain_broken_stdio = explain_broken_stdio,
                 .lease_age = [this] { return decider_->lease_age(); },
                 .head_state = [this] { return decider_->head_state(); }}),
      bootstraps_(std::move(setup.bootstraps)),
      bootstrap_set_(bootstraps_, std::move(setup.started), launch_.settings.hosts,
                     launch_.settings.timeouts.start + launch_.settings.timeouts.provision + kStopTimeout,
                     {.on_announced = [this](int agent, Member member) { on_announced(agent, std::move(member)); },
                      .on_failure = [this](BootstrapFailed failure) { decider_->handle(std::move(failure)); },
                      .on_notice = [this](std::string text) { say(Verbosity::kNormal, std::move(text)); },
                      .on_detail = [this](std::string text) { say(Verbosity::kVerbose, std::move(text)); }}),
      // A head that has taken over serves what its node's agent has fetched.
      snapshot_server_(snapshot::store_to_serve(launch_.settings.job), launch_.settings.job.sync.manifest,
                       [this](int agent, SnapshotPiece piece) {
                         branches_.send({agent, std::move(piece)});
                       }),
      stop_timer_([this] { on_stop_timeout(); }) {}

void Head::run(Decider& decider) {
  decider_ = &decider;
  decider.begin();
  bootstrap_set_.start();
  run_event_loop();
  if (!outcome_) return send(Exit{kExitOwnFailure});
  int status = outcome_->exit_status();
  if (status == 0 && (!has_ended_ || awaits_terminal_ || awaits_kept_))
    status = kExitSignalBase + (stop_signal_ != 0 ? stop_signal_ : SIGTERM);
  if (status == 0 && is_cut_short_) status = kExitOwnFailure;
  send(Exit{decider.finish(*outcome_, status)});
}

void Head::send(HeadMessage message) {
  const bool is_for_input = std::holds_alternative<InputWanted>(message);
  is_input_wanted_ |= is_for_input;
  if (kept_ == nullptr || (is_for_input && !is_terminal_replaced_)) return terminal_(std::move(message));
  const bool is_for_both = std::holds_alternative<Notice>(message) || std::holds_alternative<JobEnded>(message) ||
                           std::holds_alternative<FinalNotice>(message) || std::holds_alternative<Exit>(message);
  if (is_for_both && terminal_) terminal_(message);
  kept_->receive(std::move(message));
}

void Head::keep_output(KeptOutput& output) {
  if (std::exchange(kept_, &output) != nullptr) return;
  if (attempt_) output.receive(*attempt_);
  obey(OutputTaken{unacknowledged_});
}

void Head::replace_terminal(KeptOutput& output) {
  keep_output(output);
  is_terminal_replaced_ = true;
  if (is_input_wanted_) output.receive(InputWanted{});
  if (is_suspended_) obey(SuspendJob{false});
}

void Head::release_front(FrontRelease release, std::function<void()> on_done) {
  terminal_ = nullptr;
  std::exchange(front_, nullptr)->release(std::move(release), std::move(on_done));
  if (awaits_terminal_) on_flushed({}, awaits_terminal_);
}

void Head::receive(TerminalMessage message) {
  const bool is_about_output =
      std::holds_alternative<OutputTaken>(message) || std::holds_alternative<ReaderGone>(message);
  const bool is_about_ranks = std::holds_alternative<Input>(message) || std::holds_alternative<SuspendJob>(message);
  if (!terminal_ || (is_about_output && kept_ != nullptr) || (is_about_ranks && is_terminal_replaced_)) return;
  const auto* flushed = std::get_if<Flushed>(&message);
  flushed != nullptr ? on_flushed(*flushed, awaits_terminal_) : obey(std::move(message));
}

void Head::on_flushed(Flushed flushed, bool& owed) {
  owed = false;
  is_cut_short_ |= flushed.is_cut_short;
  if (!awaits_terminal_ && !awaits_kept_) stop_event_loop();
}

void Head::obey(TerminalMessage message) {
  handle_message(Overloaded{
                     [&](StopJob it) { on_stop_signal(it.signal); },
                     [&](KillJob it) { stop(SIGKILL, it.timeout); },
                     [&](SuspendJob it) {
                       is_suspended_ = it.is_suspended;
                       branches_.send({kEveryAgent, Signal{it.is_suspended ? SIGSTOP : SIGCONT}});
                     },
                     [&](UserSignal it) { on_user_signal(it.number, true); },
                     [&](ReaderGone) { decider_->handle(StopRequested{SIGPIPE}); },
                     [&](OutputTaken it) {
                       const bool had_room = has_room();
                       unacknowledged_ -= it.bytes;
                       if (!had_room) branches_.grant_credit();
                     },
                     [&](Input& input) {
                       is_input_wanted_ = false;
                       if (input_agent_) branches_.send({*input_agent_, std::move(input)});
                     },
                     [&](ToPrompt& order) {
                       branches_.send({order.id.agent, std::move(order)});
                     },
                     [&](InputLineWanted wanted) {
                       input_agent_ ? branches_.send({*input_agent_, wanted}) : send(InputLine{});
                     },
                     [&](Flushed it) { on_flushed(it, awaits_kept_); },
                 },
                 message);
}

// `pkill -INT dlrun` reaches the terminal too, and must not count as a second Ctrl-C.
void Head::on_own_signal(int signal) {
  if (signal == SIGCHLD) bootstrap_set_.reap();
  if (signal == SIGTERM) on_stop_signal(signal);
  if (signal == SIGUSR1 || signal == SIGUSR2) on_user_signal(signal, false);
}

void Head::show(Output output) {
  unacknowledged_ += std::ssize(output.bytes);
  send(std::move(output));
}

void Head::say(Verbosity verbosity, std::string text) {
  Notice notice{verbosity, std::move(text)};
  if (on_notice_) on_notice_(notice);
  send(std::move(notice));
}

void Head::on_attempt_started(Plan plan, int attempt) {
  bootstrap_set_.on_launched();
  input_agent_.reset();
  const int reader = launch_.settings.job.streams.input_rank.value_or(-1);
  for (const NodePlan& node : plan.nodes) {
    if (reader >= node.first_rank && reader < node.first_rank + node.workers) input_agent_ = node.agent;
  }
  is_input_wanted_ = false;
  attempt_ = {launch_.settings.job.torchrun, std::move(plan), attempt};
  send(*attempt_);
}

void Head::on_announced(int agent, Member member) {
  if (const std::string& planned = launch_.settings.hosts[agent].name; !planned.empty()) member.name = planned;
  decider_->handle(AgentAnnounced{agent, member.name});
  branches_.add_member(agent, std::move(member));
}

void Head::on_report(ReportEnvelope envelope) {
  if (auto* output = std::get_if<Output>(&envelope.message)) {
    output->attempt = envelope.attempt;
    if (kept_ == nullptr || decider_->note_output(envelope.agent, *output)) show(std::move(*output));
  } else if (std::holds_alternative<InputWanted>(envelope.message)) {
    send(InputWanted{});
  } else if (auto* prompt = std::get_if<FromPrompt>(&envelope.message)) {
    prompt->id.agent = envelope.agent;
    send(std::move(*prompt));
  } else if (auto* request = std::get_if<SnapshotWanted>(&envelope.message)) {
    snapshot_server_.serve(envelope.agent, std::move(*request));
  } else if (auto* line = std::get_if<InputLine>(&envelope.message)) {
    if (envelope.agent == input_agent_) send(std::move(*line));
  } else {
    if (const auto* lost = std::get_if<Lost>(&envelope.message))
      send(AgentsLost{envelope.agent, std::max(lost->end, envelope.agent + 1)});
    decider_->handle(std::move(envelope));
  }
}

void Head::on_user_signal(int signal, bool is_from_terminal) {
  if (user_signals_.note(signal, is_from_terminal ? 1 : 0, monotonic_now())) decider_->handle(UserSignal{signal});
}

void Head::on_stop_signal(int signal) {
  // Ctrl-C kills a job that is stopping already, for whatever reason.
  if (signal == SIGINT && decider_->is_stopping()) return stop(SIGKILL, kKillTimeout);
  if (stop_signal_ == 0) stop(signal, time_to_stop());
}

Milliseconds Head::time_to_stop() const {
  return outcome_ ? kKillTimeout : launch_.settings.timeouts.grace + kStopTimeout;
}

void Head::stop(int signal, Milliseconds timeout) {
  if (stop_signal_ == 0) stop_signal_ = signal;
  stop_timer_.start(timeout);
  decider_->handle(StopRequested{signal});
}

void Head::limit_stop() {
  if (!stop_timer_.is_running()) stop_timer_.start(time_to_stop());
}

void Head::on_stop_timeout() {
  if (has_ended_) return stop_event_loop();
  has_timed_out_ = true;
  decider_->handle(StopTimedOut{});
  stop_timer_.start(kKillTimeout);
}

void Head::conclude(const Outcome& outcome, bool any_node_lost) {
  outcome_ = outcome;
  branches_.close();
  bootstrap_set_.dismiss(any_node_lost, [this, any_node_lost] { end_job(any_node_lost); });
}

void Head::end_job(bool any_node_lost) {
  if (any_node_lost) await_orphaned_agents();
  kill_descendants(kKillTimeout);
  if (has_timed_out_) stop_timer_.start(kKillTimeout);  // A stuck process may have used up the terminal's time.
  std::optional<Error> failure = outcome_->failure;
  if (const auto& cause = outcome_->cause; cause && cause->kind == Cause::Kind::kNodeLost && cause->agent) {
    std::string& message = failure->message;  // Its first line names the node.
    message.insert(std::min(message.find('\n'), message.size()), bootstrap_set_.last_words(cause->agent.value()));
  }
  if (failure) snapshot::explain_failure(launch_.settings.job, *failure);
  has_ended_ = true;
  awaits_terminal_ = terminal_ != nullptr;
  awaits_kept_ = kept_ != nullptr;
  send(JobEnded{std::move(failure)});
}

}  // namespace dlrun
