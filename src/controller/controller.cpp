#include "controller/controller.hpp"

#include <algorithm>
#include <csignal>
#include <numeric>
#include "audit/audit.hpp"
#include "audit/findings.hpp"
#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "controller/node_selection.hpp"
#include "tree/abstract_link.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kSlowStart = 10 * kSecond;
constexpr Milliseconds kSlowStartReminder = 30 * kSecond;
constexpr Milliseconds kSlowStop = 3 * kSecond;
constexpr Milliseconds kWaitForSlurm = 500;
constexpr Milliseconds kWaitForMoreNodes = 2 * kSecond;  // They tend to come together.
constexpr Milliseconds kTimeForSparesToLeave = kSecond;
constexpr int kOwnSource = -1;

}  // namespace

Controller::Controller(JobSettings settings, ScriptHistory earlier, Replicator::LinkAge link_age)
    : settings_(std::move(settings)),
      agents_(settings_.hosts.size()),
      signals_(settings_.under_slurm ? kWaitForSlurm : 0),
      script_(settings_.job.id, settings_.timeouts, std::move(earlier)),
      replicator_(outbox_, settings_, [this, age = std::move(link_age)](int agent) {
        return agents_[agent].lost ? std::nullopt : age(agent);
      }) {
  if (settings_.nodes == 0) settings_.nodes = agents_.size();
}

Actions Controller::begin(Milliseconds now) {
  outbox_.now = now;
  std::vector<int> participants(std::min(settings_.nodes, agents_.size()));
  std::iota(participants.begin(), participants.end(), 0);
  begin_attempt(std::move(participants));
  return advance();
}

void Controller::begin_attempt(std::vector<int> participants) {
  phase_ = Phase::kAttempting;
  restarts_ = grows_ = false;
  also_lost_.clear();
  fell_silent_.clear();
  provisioning_.clear();
  agents_.begin_attempt();
  script_.begin_attempt();
  agents_[participants.front()].holds_ports = true;
  make_attempt(attempt_ ? attempt_->number() + 1 : 0, std::move(participants));
  is_recorded_ = false;
  held_answers_.clear();
  if (settings_.has_successors && replicator_.is_detached()) outbox_.send(kEveryAgent, OutputKept{});
  prepare(kEveryAgent);
  note_answer();
}

void Controller::make_attempt(int number, std::vector<int> participants) {
  OutputHistory output = attempt_ ? attempt_->output_history() : OutputHistory();
  if (settings_.may_move) recording_ = {script_.memory(), output};
  attempt_ = std::make_unique<Attempt>(outbox_, settings_, number, std::move(participants), std::move(output));
}

// All that the attempt and the script's recovery are told passes through these two, so that it can be replayed.
void Controller::feed(int agent, const Report& message) {
  if (settings_.may_move) recording_.add(outbox_.now - attempt_->began(), agent, &message);
  if (const auto* call = std::get_if<HookCall>(&message)) return script_.on_call(agent, *call, outbox_.now);
  if (const auto* exited = std::get_if<Exited>(&message)) script_.on_exit(*exited, outbox_.now);
  attempt_->on_message(agent, message);
}

void Controller::ring_alarms() {
  const Coordinator* coordinator = attempt_->coordinator();
  const auto due =
      sooner(script_.deadline(), coordinator != nullptr ? coordinator->context().deadline() : std::nullopt);
  if (!due || outbox_.now < *due) return;
  if (settings_.may_move) recording_.add(outbox_.now - attempt_->began(), 0, nullptr);
  attempt_->ring_alarms();
  script_.on_time(outbox_.now);
}

void Controller::prepare(int agent) {
  if (agent != kEveryAgent) agents_[agent].prepared = true;
  const bool compares_python = !settings_.one_machine && attempt_->participants().size() > 1;
  outbox_.send(agent, Prepare{settings_.job, attempt_->number(), attempt_->participants().front(), compares_python});
}

Milliseconds Controller::start_limit() const {
  const bool provisions = attempt_->number() == 0 || !provisioning_.empty();
  return settings_.timeouts.start + (provisions ? settings_.timeouts.provision : 0);
}

// A spare, or a node that has joined, may come to this in a later attempt.
void Controller::on_provisioning(int agent, const Provisioning& progress) {
  provisioning_[agent] = progress;
  if (start_deadline_) start_deadline_ = std::max(*start_deadline_, attempt_->began() + start_limit());
}

void Controller::expect_agents(Milliseconds now) {
  outbox_.now = now;
  if (start_deadline_ || phase_ != Phase::kAttempting || attempt_->has_launched()) return;
  start_deadline_ = now + start_limit();
  notice_time_ = now + kSlowStart;
}

void Controller::on_announced(int agent, const std::string& name) {
  agents_[agent].announced = true;
  agents_[agent].late = false;
  note_answer();
  if (settings_.hosts[agent].name.empty()) settings_.hosts[agent].name = name;
}

Actions Controller::on_joined(Host host, Milliseconds now) {
  outbox_.now = now;
  outbox_.say(host.name + " has joined");
  settings_.hosts.push_back(std::move(host));
  const int agent = agents_.add();
  if (phase_ == Phase::kDismissed) outbox_.send(agent, Dismiss{});
  growth_time_ = now + kWaitForMoreNodes;
  return advance();
}

Actions Controller::on_message(const ReportEnvelope& envelope, Milliseconds now) {
  outbox_.now = now;
  const int agent = envelope.agent;
  if (phase_ == Phase::kConcluded || agent < 0 || agent >= agents_.size()) return {};
  if (has_move_reached(Move::Stage::kHandingOver)) return on_message_while_handing_over(envelope);
  std::visit(
      Overloaded{
          [&](const Lost& lost) { on_lost(agent, lost); },
          [&](const Returned& returned) { on_returned(agent, returned); },
          [&](const Replicated& it) { replicator_.on_replicated(agent, it.position); },
          [&](const Superseded& objection) { on_superseded(objection); },
          [&](const ReportsHeld& it) {
            if (!settings_.nodes_join) return on_reports_held(agent, it.contact);
            // The head of such a job never moves. A node that has joined says with this where it can be called back.
            if (settings_.has_successors) agents_[agent].contact = it.contact;
            replicated_key_.reset();
          },
          [&](const Interrupted& stop) { halt(stopped_by_signal(stop.signal, label(agent)), SIGTERM); },
          [&](const Signalled& it) { signals_.note(it.number, 2 * agent + (it.at_follower ? 1 : 0), now); },
          [&](const Unheard& it) {
            if (!signals_.is_news(it.signal)) return;
            outbox_.warn(format(
                "{} was not passed to the ranks that do not catch it, as it would have killed them; the job goes on",
                signal_name(it.signal)));
          },
          [&](const auto&) {
            if (envelope.attempt == attempt_->number() && !agents_[agent].lost) on_report(agent, envelope.message);
          },
      },
      envelope.message);
  return advance();
}

void Controller::on_report(int agent, const Report& message) {
  if (const auto* cleared = std::get_if<Cleared>(&message)) {
    agents_.note_cleared(agent);
    agents_[agent].unfit |= cleared->is_stuck;
    return;
  }
  if (std::holds_alternative<LeaseExpired>(message)) return on_lease_expired(agent);
  if (const auto* call = std::get_if<HookCall>(&message); call != nullptr && lacks_commits()) {
    if (auto warning = unused_flags_.on_hook_call(call->fields)) outbox_.warn(*warning);
  }
  if (const auto* trouble = std::get_if<GpuTrouble>(&message)) {
    agents_[agent].has_bad_gpu |= trouble->is_hardware_fault();
    agents_[agent].unfit |= trouble->kind == GpuTrouble::Kind::kLost;  // Only a reboot brings it back.
  }
  if (const auto* progress = std::get_if<Provisioning>(&message)) return on_provisioning(agent, *progress);
  if (const auto* ready = std::get_if<Ready>(&message)) return on_ready(agent, *ready);
  const auto* refused = std::get_if<Refused>(&message);
  if (refused != nullptr && attempt_->depends_on(agent) && set_aside(agent, refused->error)) return;
  // The wait for other runs does not count against --start-timeout.
  if (start_deadline_ && attempt_->waits_for_gpus()) start_deadline_ = outbox_.now + settings_.timeouts.start;
  if (refused == nullptr || attempt_->depends_on(agent)) return feed(agent, message);
  if (std::exchange(agents_[agent].unfit, true)) return;
  // If the other nodes refuse too, one message is enough.
  std::string warning = format("{} cannot serve as a spare: {}", label(agent), refused->error.message);
  attempt_->has_launched() ? outbox_.warn(std::move(warning)) : unfit_spares_.push_back(std::move(warning));
}

// The job has neither saved a checkpoint through dlrun nor found one.
bool Controller::lacks_commits() const {
  return attempt_->coordinator() != nullptr && attempt_->coordinator()->newest_checkpoint().empty();
}

void Controller::on_ready(int agent, const Ready& ready) {
  AgentTable::Agent& known = agents_[agent];
  if (settings_.timeouts.rejoin > 0 && !settings_.nodes_join) {
    if (known.contact.port == 0) replicated_key_.reset();
    known.contact = {ready.contact.id, ready.contact.port};
    for (const auto& interface : ready.interfaces) known.contact.addresses.push_back(interface.address);
  }
  // It has become the first node since it sent this, and will answer again.
  if (known.owes_ports && ready.ports.master == 0) return;
  // The first attempt's plan judges its own nodes, unless a spare could stand in. So does every plan under -n, where a
  // node may get less than a share.
  const bool is_needed = attempt_->depends_on(agent);
  const bool is_final = attempt_->number() == 0 && agents_.size() <= settings_.nodes;
  if (!is_needed || (!is_final && !settings_.shape.workers)) {
    if (const auto fits = check_share(settings_, agent, ready); !fits) return on_report(agent, Refused{fits.error()});
  }
  known.late = false;
  known.ready = ready;
  note_answer();
  feed(agent, ready);
  if (!is_needed) replace_unusable_nodes();
}

Actions Controller::on_failure(Error error, Milliseconds now) {
  outbox_.now = now;
  halt({std::move(error)}, SIGTERM);
  return advance();
}

Actions Controller::on_stop_signal(int signal, Milliseconds now) {
  outbox_.now = now;
  if (signal == SIGKILL && phase_ != Phase::kAttempting && phase_ != Phase::kConcluded) {
    notice_time_.reset();
    outbox_.send(kEveryAgent, Stop{SIGKILL});
  }
  // Ranks get the terminal's own signals, so that `except KeyboardInterrupt` works as it does without a head.
  const bool passed_on = signal == SIGINT || signal == SIGQUIT || signal == SIGKILL;
  halt(stopped_by_signal(signal, ""), passed_on ? signal : SIGTERM);
  return advance();
}

Actions Controller::stop(Outcome reason, Milliseconds now) {
  outbox_.now = now;
  halt(std::move(reason), SIGTERM);
  return advance();
}

Actions Controller::on_signal(int signal, Milliseconds now) {
  outbox_.now = now;
  signals_.note(signal, kOwnSource, now);
  return advance();
}

Actions Controller::on_branches_done(Milliseconds now) {
  outbox_.now = now;
  const bool has_job = phase_ != Phase::kStanding && !has_move_reached(Move::Stage::kHandingOver);
  if (has_job && is_stopping() && phase_ != Phase::kConcluded) conclude();
  return advance();
}

Actions Controller::on_time(Milliseconds now) {
  outbox_.now = now;
  if (phase_ == Phase::kConcluded || has_move_reached(Move::Stage::kAwaitingOrders)) return advance();
  ring_alarms();
  attempt_->on_time();
  if (swap_time_ && now >= *swap_time_) on_swap_time();
  if (hang_up_time_ && now >= *hang_up_time_) hang_up(false);
  if (phase_ == Phase::kAttempting) check_start();
  if (notice_time_ && now >= *notice_time_) {
    notice_time_.reset();
    if (phase_ != Phase::kAttempting) outbox_.say(what_delays_stop());
    if (phase_ == Phase::kAttempting && !attempt_->has_ended()) {
      if (!attempt_->waits_for_gpus())
        outbox_.say("still starting: " + what_delays_start());  // The node has said that.
      notice_time_ = now + kSlowStartReminder;
    }
  }
  if (growth_time_ && now >= *growth_time_) {
    growth_time_.reset();
    const auto participants = agents_.choose_participants(0, settings_.nodes);
    grows_ |= !attempt_->has_ended() && participants.size() > attempt_->participants().size();
    if (grows_) attempt_->end({.failure = Error{"the attempt was ended to take in more nodes"}, .was_stopped = true});
  }
  return advance();
}

std::optional<Milliseconds> Controller::deadline() const {
  if (phase_ == Phase::kConcluded || has_move_reached(Move::Stage::kHandingOver)) return std::nullopt;
  if (phase_ == Phase::kStanding) return election_deadline_;
  if (has_move_reached(Move::Stage::kAwaitingOrders)) return review_time_;
  std::optional<Milliseconds> soonest = sooner(attempt_->deadline(), signals_.deadline());
  for (const auto time :
       {start_deadline_, notice_time_, growth_time_, swap_time_, hang_up_time_, review_time_, script_.deadline()})
    soonest = sooner(soonest, time);
  if (phase_ != Phase::kPausing) return soonest;
  return sooner(soonest, shortage_deadline_.value_or(std::max(restart_time_, agents_.fence())));
}

Actions Controller::inspect(Inspect::Depth depth, Milliseconds limit, Inspections::Handler on_done, Milliseconds now) {
  outbox_.now = now;
  attempt_->inspections().begin({.depth = depth, .limit = limit, .with_activity = true}, std::move(on_done));
  return advance();
}

void Controller::check_start() {
  // Reading a large checkpoint back takes as long as it takes, and so do other runs.
  if (attempt_->is_hashing() || attempt_->waits_for_gpus()) start_deadline_ = outbox_.now + settings_.timeouts.start;
  if (!start_deadline_ || outbox_.now < *start_deadline_) return;
  const std::vector<int> participants = attempt_->participants();
  replace_unusable_nodes(true);
  if (attempt_->participants() != participants) {
    start_deadline_ = outbox_.now + start_limit();
    return;
  }
  halt({Error{format("the job did not start within {}: {}", describe_duration(start_limit()), what_delays_start()),
              "check that those nodes are up and their file systems answer, or raise --start-timeout"}},
       SIGTERM);
}

void Controller::on_lost(int agent, const Lost& lost) {
  if (phase_ == Phase::kStanding) {
    agents_.note_lost(agent);
    return call_back(agent);
  }
  if (review_time_) review_time_ = outbox_.now;
  const bool was_lost = agents_[agent].lost;
  const bool had_ranks = !is_gathering();
  std::vector<int> needed;
  for (int below = agent; below < std::clamp(lost.end, agent + 1, agents_.size()); ++below) {
    AgentTable::Agent& known = agents_[below];
    if (below != agent && (known.lost || known.direct)) continue;
    if (!known.lost && attempt_->depends_on(below)) {
      needed.push_back(below);
      if (had_ranks && !known.cleared)
        known.fence = outbox_.now - lost.unheard + time_to_fence(settings_.timeouts.node);
    }
    if (!known.lost) known.cut_off = below != agent;
    agents_.note_lost(below);
    if (!is_stopping()) call_back(below);
    if (!move_) continue;
    move_->awaited.erase(below);
    move_->held.erase(below);
  }
  if (needed.empty()) {
    if (!was_lost) outbox_.warn(format("lost {}, which has no rank: {}", label(agent), lost.reason));
    return;
  }
  if (can_replace(needed, fewest_nodes())) {
    outbox_.warn(format("lost {}: {}", label(agent), lost.reason));
    return replace_unusable_nodes();
  }
  if (!attempt_->has_ended()) {
    fail_by_loss(agent, lost.reason);
  } else if (lost.reason.starts_with(kSilence) && !fell_silent_.empty() && outbox_.now <= silence_end_) {
    fell_silent_.insert(agent);
  } else if (!attempt_->has_failed() && !halted_) {
    // After a success, the node's last output or checkpoint may be missing.
    halted_ = failed_by(loss_of(agent, label(agent), lost.reason));
  } else {
    also_lost_.insert(std::ranges::lower_bound(also_lost_, agent), agent);
  }
  for (const int below : needed) attempt_->write_off(below);
}

void Controller::fail_by_loss(int agent, const std::string& reason) {
  attempt_->fail(loss_of(agent, label(agent), reason));
  if (reason.starts_with(kSilence)) fell_silent_ = {agent};
  silence_end_ = outbox_.now + settings_.timeouts.node / 2;
}

void Controller::call_back(int agent) {
  if (settings_.timeouts.rejoin > 0 && agents_[agent].contact.port != 0)
    outbox_.actions.emplace_back(CallBack{agent, {label(agent), agents_[agent].contact}});
}

void Controller::on_returned(int agent, const Returned& returned) {
  AgentTable::Agent& known = agents_[agent];
  if (!std::exchange(known.lost, false)) return;
  replicator_.on_returned(agent, returned.last_entry);
  if (!replicator_.has_committed_own()) former_fence_ = std::max(former_fence_, outbox_.now + returned.fence);
  if (review_time_) review_time_ = outbox_.now;
  known.direct = true;
  known.fence = 0;
  known.prepared = known.holds_ports = known.owes_ports = false;
  known.ready.reset();
  if (!known.cut_off) outbox_.say(label(agent) + " is back");
  if (is_gathering()) prepare(agent);
  if (phase_ == Phase::kDismissed) outbox_.send(agent, Dismiss{});
}

void Controller::halt(Outcome outcome, int signal) {
  if (phase_ == Phase::kConcluded || halted_) return;
  halted_ = std::move(outcome);
  stop_signal_ = signal;
  restarts_ = false;
  attempt_->end(*halted_);
}

// Draws the conclusions from an event.
Actions Controller::advance() {
  if (phase_ == Phase::kStanding) stand();
  if (phase_ == Phase::kStanding || has_resigned_ || has_move_reached(Move::Stage::kHandingOver))
    return std::exchange(outbox_.actions, {});
  for (const int signal : signals_.take_due(outbox_.now)) outbox_.send(kEveryAgent, Signal{signal});
  if (phase_ == Phase::kAttempting && attempt_->has_launched()) {
    start_deadline_.reset();
    notice_time_.reset();
    for (auto& warning : std::exchange(unfit_spares_, {})) outbox_.warn(std::move(warning));
    for (const auto& [agent, error] : std::exchange(refusals_, {}))
      outbox_.warn(format("a spare has taken the place of {}: {}", label(agent), error.message));
  }
  take_from_script();
  if (phase_ == Phase::kAttempting && attempt_->has_ended()) stop_attempt();
  if (phase_ == Phase::kClearing && restarts_ && agents_.all_cleared() && !give_up()) plan_restart();
  if (phase_ == Phase::kPausing && restarts_) try_restart();
  replicate();
  if (move_) advance_move();
  // Until its last rank has gone, the job may need the store or another service on any node.
  const bool is_ending = (phase_ == Phase::kClearing || phase_ == Phase::kPausing) && !restarts_;
  // A successor would run the job again, unless it knew of its end.
  const bool awaits_voters = !is_end_known_ && replicator_.has_quorum();
  if (is_ending && !awaits_voters && (!attempt_->has_ranks() || agents_.all_cleared())) dismiss();
  return std::exchange(outbox_.actions, {});
}

void Controller::take_from_script() {
  if (auto history = script_.take_history()) {
    outbox_.actions.emplace_back(StoreTrainings{std::move(*history)});
    replicated_key_.reset();
  }
  auto [orders, notices, warnings] = script_.take_outbox();
  for (auto& text : warnings) outbox_.warn(std::move(text));
  for (auto& text : notices) outbox_.say(std::move(text));
  for (auto& order : orders) {
    const auto* answer = std::get_if<HookAnswer>(&order.message);
    const bool waits = settings_.has_successors && answer != nullptr && answer->connection != kAgentItself;
    waits ? held_answers_.push_back(std::move(order)) : outbox_.send(order.agent, std::move(order.message));
  }
}

void Controller::stop_attempt() {
  const Outcome outcome = attempt_->record().outcome;
  script_.on_attempt_ended(outcome.failure && !outcome.was_stopped);
  take_from_script();  // The hooks must hear of a failure before the signal comes.
  // The job was running well without that node, so going back costs no restart either.
  if (const auto refuser = attempt_->refuser(); refuser && std::ranges::binary_search(newcomers_, *refuser)) {
    agents_[*refuser].unfit = grows_ = true;
    outbox_.warn(format("{} cannot join: {}", label(*refuser), outcome.failure.value().message));
  }
  restarts_ = may_restart(outcome);
  start_deadline_.reset();
  // Agents leave when their bootstraps do, unless they could take that for the loss of the head.
  if (!attempt_->has_launched() && !restarts_ && !review_time_) return conclude();
  phase_ = Phase::kClearing;
  for (int agent = 0; agent < agents_.size(); ++agent) {
    if (!has_part(agent)) agents_.note_cleared(agent);
  }
  notice_time_ = outbox_.now + kSlowStop;
  // Slurm's own SIGTERM may be on its way to the other nodes. Stop{0} waits a moment, so that no rank gets two.
  const bool maybe_cancelled = settings_.under_slurm && outcome.exit_status() == kExitSignalBase + SIGTERM;
  outbox_.send(kEveryAgent, Stop{!outcome.failure || maybe_cancelled ? 0 : halted_ ? stop_signal_ : SIGTERM});
}

// A job that could not start the first time is set up wrongly, and would only fail again, unless it has lost a node
// that another can replace.
bool Controller::may_restart(const Outcome& outcome) const {
  if (halted_ || grows_) return !halted_;
  if (restarts_used_ >= settings_.job.recovery.max_restarts || (outcome.cause && outcome.cause->is_final)) return false;
  if (attempt_->refuser()) return attempt_->number() > 0;
  if (!outcome.cause) return attempt_->has_launched() && outcome.failure;
  if (attempt_->has_launched() || attempt_->number() > 0) return outcome.cause->kind != Cause::Kind::kSpawn;
  return outcome.cause->kind == Cause::Kind::kNodeLost && !settings_.job.output.per_node &&
         (settings_.nodes_may_come_late || agents_.usable_count() >= fewest_nodes());
}

void Controller::dismiss() {
  phase_ = Phase::kDismissed;
  outbox_.send(kEveryAgent, Dismiss{});
  if (agents_.lost_count() == agents_.size()) return conclude();
  hang_up(true);
  hang_up_time_ = outbox_.now + kTimeForSparesToLeave;
}

void Controller::hang_up(bool only_on_silent) {
  hang_up_time_.reset();
  HangUp action;
  for (int agent = 0; agent < agents_.size(); ++agent) {
    const AgentTable::Agent& known = agents_[agent];
    if (only_on_silent ? known.announced : has_part(agent) && !known.lost) continue;
    action.agents.push_back(agent);
    // An ssh client that has not logged in is simply ended, but srun waits for its slowest task.
    has_hung_up_ |= known.announced || settings_.under_slurm;
  }
  if (!action.agents.empty()) outbox_.actions.emplace_back(std::move(action));
}

// Whether the agent may have processes, files or output of the present attempt.
bool Controller::has_part(int agent) const { return attempt_->depends_on(agent) && !attempt_->plan().nodes.empty(); }

std::string Controller::newest_checkpoint() const {
  const std::string own = attempt_->coordinator() == nullptr ? "" : attempt_->coordinator()->newest_checkpoint();
  return own.empty() ? script_.newest_checkpoint() : own;
}

AttemptRecord Controller::attempt_record() const {
  AttemptRecord record = attempt_->record();
  if (record.resumed_from.empty()) record.resumed_from = script_.loaded();
  record.last_checkpoint = newest_checkpoint();
  if (const auto& cause = record.outcome.cause; cause && fell_silent_.size() > 1)
    record.outcome = failed_by(loss_of_several(*cause, labels({fell_silent_.begin(), fell_silent_.end()}),
                                               agents_.lost_count() == agents_.size()));
  return record;
}

void Controller::record_attempt() {
  records_.push_back(attempt_record());
  is_recorded_ = true;
  last_outcome_ = records_.back().outcome;
  if (attempt_->audit() == nullptr) return;
  if (!findings_) findings_ = std::make_shared<Findings>();
  findings_->absorb(attempt_->audit()->findings(!records_.back().outcome.failure));
}

std::optional<Conclude> Controller::foresee_conclusion() const {
  if (!halted_ || phase_ != Phase::kClearing) return std::nullopt;
  Conclude conclusion{.attempts = records_, .findings = findings_};
  const Outcome& last = conclusion.attempts.emplace_back(attempt_record()).outcome;
  conclusion.outcome = last.failure ? last : *halted_;
  return conclusion;
}

void Controller::conclude() {
  const bool is_recorded = is_recorded_;
  if (!is_recorded) record_attempt();
  Outcome outcome = last_outcome_;
  // Slurm's SIGTERM can end the ranks, in any way, before their agents have told of it.
  const bool died_of_stop = halted_ && outcome.exit_status() == halted_->exit_status();
  if (halted_ && (is_recorded || grows_ || died_of_stop || !outcome.failure)) outcome = *halted_;
  if (!is_recorded) records_.back().outcome = outcome;
  const bool is_uncertain = !is_end_known_ && !replicator_.has_fresh_quorum();
  if (outcome.failure && !outcome.failure->message.empty()) {
    std::string& message = outcome.failure->message;
    if (!also_lost_.empty()) message += format("\ncontact with {} was lost while the job stopped", labels(also_lost_));
    if (restarts_used_ > 0 && !halted_) message += format("\ngave up after {}", count_of(restarts_used_, "restart"));
  }
  if (is_uncertain) {
    outbox_.warn(
        format("the nodes that dlrun cannot reach may go on with the job by themselves\n"
               "hint: once they can be reached, dlrun-ctl status {0} tells, and dlrun-ctl stop {0} ends it",
               settings_.job.id));
  }
  // A job that has failed may not have got as far as its first save.
  if (lacks_commits() && !outcome.failure) {
    if (auto warning = unused_flags_.at_end(script_.newest_checkpoint())) outbox_.warn(*warning);
  }
  if (findings_) {
    for (auto& [text, is_warning] : summarise(*findings_))
      outbox_.actions.emplace_back(Say{std::move(text), is_warning});
  }
  phase_ = Phase::kConcluded;
  restarts_ = false;
  if (!is_uncertain) replicator_.close();
  replicator_.flush();
  outbox_.actions.emplace_back(Conclude{std::move(outcome), std::move(records_),
                                        agents_.lost_count() > 0 || has_hung_up_, findings_, is_uncertain});
}

std::string Controller::labels(const std::vector<int>& agents) const {
  std::vector<std::string> names;
  names.reserve(agents.size());
  for (const int agent : agents) names.push_back(label(agent));
  return join_briefly(names);
}

std::string Controller::what_delays_start() const {
  const std::vector<int> unready = attempt_->unready_agents();
  if (unready.empty()) return attempt_->what_delays_start();
  std::vector<int> silent = unready;
  std::erase_if(silent, [&](int agent) { return agents_[agent].announced; });
  if (!silent.empty()) return "no answer from " + labels(silent);
  std::vector<int> busy = unready;
  std::erase_if(busy, [&](int agent) { return !provisioning_.contains(agent); });
  if (busy.empty()) return "dlrun is running but not ready on " + labels(unready);
  const Provisioning& first = provisioning_.at(busy.front());
  std::erase_if(busy, [&](int agent) { return provisioning_.at(agent).task != first.task; });
  return format("waiting for {} on {}{}", first.task, labels(busy),
                first.last_line.empty() ? "" : format("\n  {}: {}", label(busy.front()), first.last_line));
}

std::string Controller::what_delays_stop() const {
  std::vector<std::string> ranks;
  for (const int rank : attempt_->running_ranks()) {
    if (!agents_[attempt_->plan().node_of(rank).agent].lost) ranks.push_back(std::to_string(rank));
  }
  if (ranks.empty()) {
    const std::string hosts = attempt_->coordinator() != nullptr ? attempt_->coordinator()->context().busy_hosts() : "";
    return hosts.empty() ? "" : format("stopping: waiting for the file system on {}; Ctrl-C gives up", hosts);
  }
  // The report comes last, and the grace period is too long to leave the user guessing.
  const std::string report = attempt_->record().outcome.failure.value_or(Error()).message;
  const std::string cause = report.substr(0, report.find_first_of(";\n"));
  return format("stopping{}: waiting up to {} (--grace) for rank{} {}, then SIGKILL",
                cause.empty() ? "" : format(" ({})", cause), describe_duration(settings_.timeouts.grace),
                ranks.size() == 1 ? "" : "s", join_briefly(ranks));
}

}  // namespace dlrun
