#include "node/agent_core.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "protocol/packing.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kWaitForSlurm = 500;
constexpr Milliseconds kBriefWaitForCall = 10 * kSecond;
constexpr Milliseconds kWaitForMovedHead = 5 * kSecond;

// After this, the watchdog removes leftover scratch, and the next run in the output directory removes the rest.
constexpr Milliseconds kLeastTimeToCleanUp = 10 * kSecond;

// A signal from the head that comes this soon after Slurm's own is the same one.
constexpr Milliseconds kTimeForEcho = 3 * kSecond;

}  // namespace

AgentCore::AgentCore(Setup setup, NodeSystem& system)
    : setup_(setup),
      system_(system),
      successor_({.now = std::bind_front(&NodeSystem::now, &system),
                  .dial = std::bind_front(&NodeSystem::dial, &system),
                  .ask_witness = std::bind_front(&NodeSystem::ask_witness, &system),
                  .start_head = [&system](const Inheritance& it) { system.start_head(packing::to_bytes(it)); }}),
      outlives_starter_(setup.endures) {}

void AgentCore::begin() { set_timeout(setup_.adoption_timeout); }

void AgentCore::on_first_message(const std::shared_ptr<AbstractLink>& link, const LinkEnvelope& envelope) {
  if (const auto* poll = std::get_if<Poll>(&envelope.message)) {
    link->send({.message = successor_.answer(envelope.agent, *poll)});
  } else if (const auto* adoption = std::get_if<Adopt>(&envelope.message)) {
    const auto objection = successor_.objection_to(adoption->head);
    if (!objection) return on_adoption(link, *adoption);
    link->send(ReportEnvelope{adoption->agent, *objection});
  }
  link->close();
}

// A second parent may call before the first is known to be gone.
void AgentCore::on_adoption(const std::shared_ptr<AbstractLink>& link, const Adopt& adoption) {
  if (adoption.head.keeps_attempt) return held_reports_ ? follow_moved_head(link, adoption) : link->close();
  const bool returns = place_ != nullptr;
  if (returns && (place_->timeouts.rejoin == 0 || terminated_ || stage_ == Stage::kFinished)) return link->close();
  if (returns && stage_ != Stage::kOrphaned && stage_ != Stage::kAwaitingCall) drop_parent();
  take_place(link, adoption);
  if (!returns) return;
  stage_ = Stage::kReturning;
  // It may have missed the end of a suspension, and the ranks of the next attempt would never run.
  pass_signal(SIGCONT);
  stop_alone(SIGKILL);
}

void AgentCore::follow_moved_head(const std::shared_ptr<AbstractLink>& link, const Adopt& adoption) {
  if (std::exchange(starts_moving_head_, false)) send_own(HandedOver{});
  AbstractLink& former = place_->uplink.link();
  const Milliseconds lease_age = stage_ == Stage::kAwaitingMove ? system_.now() - lease_began_ : former.lease_age();
  former.close();
  place_->branches.close();
  take_place(link, adoption, lease_age);
  stage_ = Stage::kLinked;
  if (adoption.timeouts.rejoin == 0) system_.stop_listening();
  release_reports();
}

void AgentCore::take_place(const std::shared_ptr<AbstractLink>& link, const Adopt& adoption, Milliseconds lease_age) {
  set_timeout(std::nullopt);
  was_called_back_ = place_ != nullptr;
  successor_.follow(adoption);
  if (adoption.head.term > 0) outlive_starter();
  link->set_handlers({.on_link_message = [this](const LinkEnvelope& envelope) { on_link_message(envelope); },
                      .on_order = [this](OrderEnvelope order) { on_order(std::move(order)); },
                      .on_broken = [this](const std::string& reason) { on_link_broken(reason); }});
  link->keep_alive(adoption.timeouts.node);
  if (adoption.timeouts.rejoin > 0) link->keep_lease({.on_beat = [this] { check_lease(); }}, lease_age);
  system_.on_adopted(adoption);

  const int index = adoption.agent;
  const int agents = static_cast<int>(adoption.members.size());
  Branches::Handlers handlers{.on_report = [this](ReportEnvelope report) { pass_up(std::move(report)); },
                              .on_branch_done = [this] { on_progress(); },
                              .has_room = [this] { return can_pass_output(); },
                              .dial = std::bind_front(&NodeSystem::dial, &system_),
                              .lease_age = [this] { return place_->uplink.link().lease_age(); }};
  place_ = std::make_unique<Place>(
      Place{index, adoption.members.at(0).name, adoption.timeouts, Uplink(link, agents),
            Branches(divide_into_branches(index + 1, index + agents, adoption.fan_out), adoption.fan_out,
                     adoption.timeouts, adoption.secret, std::move(handlers))});
  for (int other = 1; other < agents; ++other) place_->branches.add_member(index + other, adoption.members[other]);
  // What the former parent had not made safe.
  if (unkept_output_) std::ranges::for_each(*unkept_output_, std::bind_front(&AgentCore::send, this));
}

void AgentCore::send(ReportEnvelope envelope) {
  place_->uplink.send(std::move(envelope), system_.now());
  reschedule();
}

void AgentCore::pass_up(ReportEnvelope envelope) {
  const auto* request = std::get_if<SnapshotWanted>(&envelope.message);
  if (request != nullptr && system_.serve(envelope.agent, *request)) return;
  // A node that does not hear its parent has the fault itself, and must not have another blamed.
  const bool is_complaint =
      std::holds_alternative<Lost>(envelope.message) || std::holds_alternative<LeaseExpired>(envelope.message);
  if (is_complaint && place_->uplink.link().is_peer_overdue()) {
    send_own(Lost{"it could no longer hear the other nodes"});
    parent_hung_up_ = false;
    return on_parent_gone(true);
  }
  send(std::move(envelope));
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
  if ((envelope.agent != place_->index && envelope.agent != kEveryAgent)) return;
  Order& order = envelope.message;
  if (obey_for_succession(order) || stage_ == Stage::kReturning) return;
  if (std::holds_alternative<Probe>(order) || std::holds_alternative<CheckOrder>(order) ||
      std::holds_alternative<ControlAnswer>(order) || std::holds_alternative<SnapshotPiece>(order))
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

// Returns whether it was such an order.
bool AgentCore::obey_for_succession(Order& order) {
  if (auto* update = std::get_if<Replicate>(&order)) {
    send_own(successor_.apply(std::move(*update)));
  } else if (const auto* kept = std::get_if<OutputKept>(&order)) {
    outlive_starter();
    auto& copies = unkept_output_ ? *unkept_output_ : unkept_output_.emplace();
    while (!copies.empty() && std::get<Output>(copies.front().message).sequence <= kept->sequence) copies.pop_front();
  } else if (const auto* hold = std::get_if<HoldReports>(&order); hold != nullptr && hold->holds) {
    outlive_starter();
    if (!held_reports_) held_reports_.emplace();
    send_own(ReportsHeld{system_.listen()});
  } else if (hold != nullptr) {
    if (place_->timeouts.rejoin == 0) system_.stop_listening();
    release_reports();
  } else if (auto* takeover = std::get_if<TakeOver>(&order)) {
    starts_moving_head_ = true;
    system_.start_head(std::move(takeover->inheritance));
  } else {
    return false;
  }
  return true;
}

void AgentCore::on_head_exit(Error reason) {
  if (std::exchange(starts_moving_head_, false)) send_own(HandedOver{std::move(reason)});
}

void AgentCore::release_reports() {
  if (!held_reports_) return;
  auto reports = std::exchange(held_reports_, std::nullopt);
  for (auto& report : *reports) send(std::move(report));
  if (attempt_) system_.resume_output();
  on_progress();
}

void AgentCore::outlive_starter() {
  if (!std::exchange(outlives_starter_, true)) system_.outlive_starter();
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
    return report(successor_.returned());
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
  auto* output = std::get_if<Output>(&report);
  if (output != nullptr) output->sequence = ++output_count_;
  ReportEnvelope envelope{place_->index, std::move(report), attempt};
  if (output != nullptr && unkept_output_) unkept_output_->push_back(envelope);
  held_reports_ ? held_reports_->push_back(std::move(envelope)) : send(std::move(envelope));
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
  if (place_) send_own(Lost{"dlrun's process there was killed"});
  leave();
}

void AgentCore::on_starter_event(bool is_dismissal) {
  // Slurm kills the srun of a batch script that it has cancelled, and the head lives on in a step of its own.
  const bool goes_on = place_ && (outlives_starter_ || (setup_.is_slurm_task && place_->uplink.link().is_open()));
  if (is_dismissal || !goes_on) return on_parent_gone(false);
  has_lost_starter_ = true;
  if (stage_ == Stage::kAwaitingCall) await_call();
}

// A head that has stopped confirming heartbeats, and then hangs up, has not been killed by the user.
void AgentCore::on_link_broken(const std::string& reason) {
  const AbstractLink& link = place_->uplink.link();
  const bool is_closed = reason == AbstractLink::kClosedByPeer;
  parent_hung_up_ = is_closed && 2 * link.unconfirmed() <= place_->timeouts.node;
  if (!held_reports_ || !is_closed) return on_parent_gone(true);
  stage_ = Stage::kAwaitingMove;
  place_->branches.close();
  lease_began_ = system_.now() - link.lease_age();
  set_timeout(std::min(kWaitForMovedHead, lease_length(place_->timeouts.node) - link.lease_age()));
}

void AgentCore::drop_parent() {
  held_reports_.reset();
  starts_moving_head_ = false;
  successor_.on_head_lost(place_->uplink.link());
  place_->uplink.abandon();
  place_->branches.close();
  system_.watch_starter();
  if (attempt_) system_.resume_output();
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
  drop_parent();
  set_timeout(setup_.is_slurm_task && !terminated_ ? kWaitForSlurm : 0);
}

void AgentCore::on_timeout() {
  set_timeout(std::nullopt);
  if (stage_ == Stage::kAwaitingMove) return on_parent_gone(true);
  if (stage_ != Stage::kOrphaned) return leave();
  if (setup_.is_slurm_task && terminated_) {
    stage_ = Stage::kStoppingAlone;
    return stop_alone(0);
  }
  if (!may_be_called_ || is_last_attempt_ || terminated_ || successor_.is_job_ending()) return leave();
  stage_ = Stage::kAwaitingCall;
  if (!parent_hung_up_ || is_detached()) successor_.stand();
  if (successor_.is_candidate()) outlive_starter();
  await_call();
  stop_alone(SIGKILL);
}

// When the head has closed the link, or others have closed both that and the ssh session, either the head is dead or
// its call is on the way. Silence may be a partition, which has as long to heal as the head would wait.
void AgentCore::await_call() {
  const Timeouts& timeouts = place_->timeouts;
  const bool is_now_or_never = successor_.is_candidate() ? has_lost_starter_ && !is_detached()
                                                         : parent_hung_up_ && (was_called_back_ || has_lost_starter_);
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
  successor_.on_time();
  reschedule();
}

void AgentCore::set_timeout(std::optional<Milliseconds> delay) {
  timeout_ = delay ? std::optional(system_.now() + *delay) : std::nullopt;
  reschedule();
}

void AgentCore::reschedule() {
  auto time = sooner(sooner(timeout_, resumption_), successor_.deadline());
  if (place_) time = sooner(time, place_->uplink.deadline());
  if (attempt_) time = sooner(time, attempt_->clean_up_deadline);
  if (std::exchange(wake_time_, time) != time) system_.wake_at(time);
}

void AgentCore::leave() {
  if (place_) place_->branches.close();
  system_.leave();
}

}  // namespace dlrun
