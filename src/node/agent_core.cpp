#include "node/agent_core.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kWaitForSlurm = 500;
constexpr Milliseconds kBriefWaitForCall = 10 * kSecond;

// After this, the watchdog removes leftover scratch, and the next run in the output directory removes the rest.
constexpr Milliseconds kLeastTimeToCleanUp = 10 * kSecond;

// A signal from the head that comes this soon after Slurm's own is the same one.
constexpr Milliseconds kTimeForEcho = 3 * kSecond;

}  // namespace

void AgentCore::begin() { set_timeout(setup_.adoption_timeout); }

// A second parent may call before the first is known to be gone.
void AgentCore::on_first_message(const std::shared_ptr<AbstractLink>& link, const LinkEnvelope& envelope) {
  const auto* adoption = std::get_if<Adopt>(&envelope.message);
  const bool returns = place_ != nullptr;
  if (adoption == nullptr || (returns && (place_->timeouts.rejoin == 0 || terminated_))) return link->close();
  if (returns) on_parent_gone(true);
  set_timeout(std::nullopt);
  take_place(link, *adoption);
  if (!returns) return;
  stage_ = Stage::kReturning;
  was_called_back_ = true;
  // It may have missed the end of a suspension, and the ranks of the next attempt would never run.
  pass_signal(SIGCONT);
  stop_alone(SIGKILL);
}

void AgentCore::take_place(const std::shared_ptr<AbstractLink>& link, const Adopt& adoption) {
  const auto on_broken = [this](const std::string& reason) {
    parent_hung_up_ = reason == AbstractLink::kClosedByPeer;
    on_parent_gone(true);
  };
  link->set_handlers({.on_link_message = [this](const LinkEnvelope& envelope) { on_link_message(envelope); },
                      .on_order = [this](OrderEnvelope order) { on_order(std::move(order)); },
                      .on_broken = on_broken});
  link->keep_alive(adoption.timeouts.node);
  if (adoption.timeouts.rejoin > 0) link->keep_lease({.on_beat = [this] { check_lease(); }});
  system_.on_adopted(adoption);

  const int index = adoption.agent;
  const int agents = static_cast<int>(adoption.members.size());
  Branches::Handlers handlers{.on_report = [this](ReportEnvelope report) { pass_up(std::move(report)); },
                              .on_branch_done = [this] { on_progress(); },
                              .has_room = [this] { return has_room(); },
                              .dial = std::bind_front(&NodeSystem::dial, &system_),
                              .lease_age = [this] { return place_->uplink.link().lease_age(); }};
  place_ = std::make_unique<Place>(
      Place{index, adoption.members.at(0).name, adoption.timeouts, Uplink(link, agents),
            Branches(divide_into_branches(index + 1, index + agents, adoption.fan_out), adoption.fan_out,
                     adoption.timeouts, adoption.secret, std::move(handlers))});
  for (int other = 1; other < agents; ++other) place_->branches.add_member(index + other, adoption.members[other]);
}

void AgentCore::pass_up(ReportEnvelope envelope) {
  // A node that does not hear its parent has the fault itself, and must not have another blamed.
  const bool is_complaint =
      std::holds_alternative<Lost>(envelope.message) || std::holds_alternative<LeaseExpired>(envelope.message);
  if (is_complaint && place_->uplink.link().is_peer_overdue()) {
    report(Lost{"it could no longer hear the other nodes"});
    parent_hung_up_ = false;
    return on_parent_gone(true);
  }
  place_->uplink.send(std::move(envelope), system_.now());
  reschedule();
}

// The head takes the ranks for dead soon after their lease has run out, and does not wait to be told.
void AgentCore::check_lease() {
  if (!attempt_ || attempt_->stage > Attempt::Stage::kStopping || attempt_->has_lease_expired) return;
  if (place_->timeouts.rejoin == 0 || place_->uplink.link().lease_age() < lease_length(place_->timeouts.node)) return;
  attempt_->has_lease_expired = true;
  stop(SIGKILL);
  pass_up({place_->index, LeaseExpired{}, attempt_->number});
}

void AgentCore::on_link_message(const LinkEnvelope& envelope) {
  handle_message(
      Overloaded{
          [&](const Credit& credit) {
            place_->uplink.add_credit(credit.bytes, system_.now());
            reschedule();
            place_->branches.grant_credit();
            attempt_ ? system_.resume_output() : on_progress();
          },
          Ignore<Adopt, Poll, PollAnswer>(),                               // Only as the first message.
          Ignore<Heartbeat, Bundle>(),                                     // For AbstractLink.
          Ignore<Finished>(),                                              // For Branches.
          Ignore<JoinRequest, JoinAccepted, JoinResult>(),                 // For launcher/rendezvous.
          Ignore<LogIn, CancelLogin, EndLogins, LoginSaid, LoginEnded>(),  // For ssh relays.
      },
      envelope.message);
}

void AgentCore::on_order(OrderEnvelope envelope) {
  place_->uplink.note_order(envelope);
  if (envelope.agent != place_->index) place_->branches.send(envelope);
  if ((envelope.agent != place_->index && envelope.agent != kEveryAgent) || stage_ == Stage::kReturning) return;

  Order& order = envelope.message;
  if (std::holds_alternative<Probe>(order) || std::holds_alternative<CheckOrder>(order) ||
      std::holds_alternative<ControlAnswer>(order))
    return system_.obey(std::move(order));
  if (std::holds_alternative<Dismiss>(order)) {
    stage_ = Stage::kDismissed;
    is_last_attempt_ = true;
    return stop_alone(0);
  }
  if (const auto* replies = std::get_if<Replies>(&order)) {
    auto own = share_of(*replies, {place_->index, place_->index + 1});
    if (!own) return;
    order = std::move(own->message);
  }
  held_orders_.push_back(std::move(order));
  obey_held_orders();
}

// The head does not wait for a spare, whose last attempt would kill what the next one starts.
void AgentCore::obey_held_orders() {
  while (!held_orders_.empty()) {
    const bool is_clearing = attempt_ && attempt_->stage != Attempt::Stage::kLive && !is_attempt_over();
    if (is_clearing && std::holds_alternative<Prepare>(held_orders_.front())) return;
    Order order = std::move(held_orders_.front());
    held_orders_.pop_front();
    obey(std::move(order));
  }
}

void AgentCore::obey(Order order) {
  if (auto* preparation = std::get_if<Prepare>(&order)) return begin_attempt(std::move(*preparation));
  if (const auto* signal = std::get_if<Signal>(&order)) return pass_signal(signal->number);
  if (const auto* end = std::get_if<Stop>(&order)) return stop(end->signal);
  // The tree stands and the network is chosen, so a job that cannot restart needs no port open to strangers.
  if (std::holds_alternative<PackedWorld>(order) && place_->timeouts.rejoin == 0) system_.stop_listening();
  if (std::holds_alternative<Start>(order)) check_lease();
  if (attempt_) system_.obey(std::move(order));
}

void AgentCore::begin_attempt(Prepare preparation) {
  attempt_ = Attempt{preparation.attempt};
  is_last_attempt_ = preparation.attempt >= preparation.job.recovery.max_restarts;
  system_.obey(std::move(preparation));
  if (is_suspended_) system_.obey(Signal{SIGSTOP});
}

void AgentCore::pass_signal(int signal) {
  if (signal == SIGSTOP || signal == SIGCONT) is_suspended_ = signal == SIGSTOP;
  if (!attempt_) return;
  const auto direct = attempt_->signalled_by_slurm.find(signal);
  if (direct == attempt_->signalled_by_slurm.end() || system_.now() >= direct->second + kTimeForEcho)
    system_.obey(Signal{signal});
}

void AgentCore::stop(int signal) {
  if (!attempt_) return;
  attempt_->stage = std::max(attempt_->stage, Attempt::Stage::kStopping);
  system_.obey(Stop{signal});
}

void AgentCore::stop_alone(int signal) {
  held_orders_.clear();
  if (attempt_ && (signal == SIGKILL || attempt_->stage == Attempt::Stage::kLive)) stop(signal);
  on_progress();
}

void AgentCore::on_processes_gone(const std::vector<std::string>& stuck) {
  attempt_->is_stuck = !stuck.empty();
  if (attempt_->is_stuck) {
    report(Warning{format("SIGKILL did not end {} on {}; a GPU driver or a file system may be stuck there",
                          join_briefly(stuck), place_->name)});
  }
  attempt_->stage = Attempt::Stage::kCleaningUp;
  attempt_->clean_up_deadline = system_.now() + std::max(place_->timeouts.grace, kLeastTimeToCleanUp);
  reschedule();
}

void AgentCore::on_cleaned_up() {
  attempt_->stage = Attempt::Stage::kEnded;
  attempt_->clean_up_deadline.reset();
  reschedule();
  on_progress();
}

bool AgentCore::is_attempt_over() const {
  return attempt_->stage == Attempt::Stage::kEnded && system_.is_output_drained();
}

// The parent closes the link in answer to Finished. Closing it here could reset the connection and lose the last
// output.
void AgentCore::on_progress() {
  if (attempt_ && !is_attempt_over()) return;
  const bool is_stuck = attempt_ && attempt_->is_stuck;
  if (stage_ == Stage::kStoppingAlone || (stage_ == Stage::kReturning && is_stuck)) return leave();
  if (stage_ == Stage::kReturning) {
    stage_ = Stage::kLinked;
    if (attempt_) attempt_->is_reported_cleared = true;
    return report(Returned{});
  }
  if (!held_orders_.empty()) {
    resumption_ = system_.now();  // Not at once: the next attempt frees this one, which may be the caller.
    return reschedule();
  }
  if (!has_room()) return;
  if (stage_ == Stage::kLinked && attempt_ && !std::exchange(attempt_->is_reported_cleared, true))
    report(Cleared{is_stuck});
  if (stage_ != Stage::kDismissed || !place_->branches.all_done()) return;
  stage_ = Stage::kFinished;
  place_->uplink.flush();
  place_->uplink.link().send({place_->index, Finished{}});
}

void AgentCore::report(int attempt, Report report) {
  if (!place_) return;
  place_->uplink.send({place_->index, std::move(report), attempt}, system_.now());
  reschedule();
}

// Slurm signals either its task alone, which is the watchdog, or every process of the step.
void AgentCore::on_signal(int signal, Receiver receiver) {
  const bool is_users = signal == SIGUSR1 || signal == SIGUSR2;
  if (attempt_ && receiver == Receiver::kWholeStep && is_users) attempt_->signalled_by_slurm[signal] = system_.now();
  if (attempt_ && receiver == Receiver::kWholeStep && signal == SIGTERM) system_.note_terminated();
  // One `pkill` or `scancel` reaches both the watchdog and the agent.
  if (is_users && user_signals_.note(signal, receiver == Receiver::kWatchdog ? 0 : 1, system_.now()))
    report(Signalled{signal});
  // Slurm sends it shortly before it suspends a job, and a head on the login node runs on.
  if (signal == SIGTSTP && setup_.is_slurm_task && place_) place_->uplink.link().announce_pause();
  if (signal != SIGTERM && signal != SIGINT && signal != SIGHUP && signal != SIGQUIT) return;
  if (!place_ || stage_ == Stage::kAwaitingCall) return leave();
  report(Interrupted{signal});
  terminated_ |= signal == SIGTERM;
  if (terminated_ && stage_ == Stage::kOrphaned) on_timeout();
}

void AgentCore::on_watchdog_gone() {
  report(Lost{"dlrun's process there was killed"});
  leave();
}

void AgentCore::on_starter_event(bool is_dismissal) {
  // Slurm kills the srun of a batch script that it has cancelled, and the head lives on in a step of its own.
  const bool goes_on = place_ && (setup_.endures || (setup_.is_slurm_task && place_->uplink.link().is_open()));
  if (is_dismissal || !goes_on) return on_parent_gone(false);
  has_lost_starter_ = true;
  if (stage_ == Stage::kAwaitingCall) await_call();
}

// When a job is cancelled, its batch script dies of SIGTERM, and Slurm may kill the head with it. The step's own
// SIGTERM comes just before or just after.
void AgentCore::on_parent_gone(bool may_call_back) {
  if (stage_ == Stage::kStoppingAlone) return;
  may_be_called_ = may_call_back && !(setup_.is_slurm_task && has_lost_starter_) && place_ &&
                   place_->timeouts.rejoin > 0 && setup_.listens;
  const bool has_nothing_to_save = !place_ || stage_ == Stage::kAwaitingCall;
  if (stage_ == Stage::kFinished || (!may_be_called_ && (!setup_.is_slurm_task || has_nothing_to_save))) return leave();
  stage_ = Stage::kOrphaned;
  place_->uplink.abandon();
  place_->branches.close();
  system_.watch_starter();
  if (attempt_) system_.resume_output();
  set_timeout(setup_.is_slurm_task && !terminated_ ? kWaitForSlurm : 0);
}

void AgentCore::on_timeout() {
  set_timeout(std::nullopt);
  if (stage_ != Stage::kOrphaned) return leave();
  if (setup_.is_slurm_task && terminated_) {
    stage_ = Stage::kStoppingAlone;
    return stop_alone(0);
  }
  if (!may_be_called_ || is_last_attempt_ || terminated_) return leave();
  stage_ = Stage::kAwaitingCall;
  await_call();
  stop_alone(SIGKILL);
}

// When the head has closed the link, or others have closed both that and the ssh session, either the head is dead or
// its call is on the way. Silence may be a partition, which has as long to heal as the head would wait.
void AgentCore::await_call() {
  const Timeouts& timeouts = place_->timeouts;
  const bool is_now_or_never = parent_hung_up_ && (was_called_back_ || has_lost_starter_);
  set_timeout(is_now_or_never ? std::min(kBriefWaitForCall, 2 * timeouts.node) : timeouts.rejoin);
}

void AgentCore::on_time() {
  const auto is_due = [now = system_.now()](std::optional<Milliseconds> time) { return time && *time <= now; };
  wake_time_.reset();
  if (place_ && is_due(place_->uplink.deadline())) place_->uplink.flush();
  if (attempt_ && is_due(attempt_->clean_up_deadline)) {
    attempt_->is_stuck = true;
    on_cleaned_up();
  }
  if (is_due(resumption_)) {
    resumption_.reset();
    obey_held_orders();
  }
  if (is_due(timeout_)) on_timeout();
  reschedule();
}

void AgentCore::set_timeout(std::optional<Milliseconds> delay) {
  timeout_ = delay ? std::optional(system_.now() + *delay) : std::nullopt;
  reschedule();
}

void AgentCore::reschedule() {
  auto time = sooner(timeout_, resumption_);
  if (place_) time = sooner(time, place_->uplink.deadline());
  if (attempt_) time = sooner(time, attempt_->clean_up_deadline);
  if (std::exchange(wake_time_, time) != time) system_.wake_at(time);
}

void AgentCore::leave() {
  if (place_) place_->branches.close();
  system_.leave();
}

}  // namespace dlrun
