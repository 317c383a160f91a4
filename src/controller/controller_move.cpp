// The part of Controller that moves the head to a node while the ranks run; protocol/succession.hpp has the messages.
// After the first HoldReports, no report is under way. After the second, no order is.

#include <algorithm>

#include "base/format.hpp"
#include "controller/controller.hpp"
#include "protocol/packing.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeForSpares = 20 * kSecond;

}  // namespace

Actions Controller::detach(std::string secret, Milliseconds now) {
  outbox_.now = now;
  replicator_.detach();
  if (settings_.has_successors) outbox_.send(kEveryAgent, OutputKept{});
  if (settings_.may_move && !move_) move_ = Move{.secret = std::move(secret)};
  return advance();
}

void Controller::advance_move() {
  if (move_->stage == Move::Stage::kHandingOver) return;
  if (is_stopping()) return give_up_move(Error{"the job is ending"});
  if (phase_ != Phase::kAttempting || !attempt_->is_steady()) return pause_move();
  if (recording_.is_too_long) return give_up_move(Error{"its attempt has made too many calls to dlrun to pass on"});
  if (!move_->awaited.empty()) return;
  if (move_->stage == Move::Stage::kWanted) {
    // The next head could not call a spare that has never been ready. It looks again when the voters are reviewed.
    std::vector<int> unknown;
    for (int agent = 0; settings_.has_successors && agent < agents_.size(); ++agent) {
      if (agents_[agent].is_usable() && agents_[agent].contact.port == 0) unknown.push_back(agent);
    }
    if (!unknown.empty() && outbox_.now < attempt_->began() + kTimeForSpares) return;
    if (!unknown.empty())
      outbox_.warn(format("{} is not ready, and the detached job will not have it as a spare", labels(unknown)));
    return hold_reports(Move::Stage::kHoldingReports);
  }
  if (!replicator_.is_all_committed()) return;
  if (move_->stage == Move::Stage::kHoldingReports) return hold_reports(Move::Stage::kAwaitingOrders);

  const auto& nodes = attempt_->plan().nodes;
  const auto node = std::ranges::find_if(nodes, [this](const NodePlan& it) { return replicator_.is_fresh(it.agent); });
  if (node == nodes.end()) return;
  move_->stage = Move::Stage::kHandingOver;
  move_->agent = node->agent;
  recording_.age = outbox_.now - attempt_->began();
  recording_.held_agents = move_->held;
  replicator_.set_memory(pack_memory(), false);
  outbox_.send(node->agent, TakeOver{packing::to_bytes(Inheritance{.replica = replicator_.bequeath(),
                                                                   .term = next_term(replicator_.term(), node->agent),
                                                                   .agent = node->agent,
                                                                   .secret = move_->secret,
                                                                   .attempt = packing::to_bytes(recording_)})});
}

void Controller::hold_reports(Move::Stage stage) {
  move_->stage = stage;
  for (int agent = 0; agent < agents_.size(); ++agent) {
    if (agents_[agent].lost || !agents_[agent].ready) continue;
    move_->awaited.insert(agent);
    outbox_.send(agent, HoldReports{});
  }
}

void Controller::on_reports_held(int agent, Contact contact) {
  if (!move_ || move_->awaited.erase(agent) == 0) return;
  for (const auto& interface : agents_[agent].ready.value().interfaces) contact.addresses.push_back(interface.address);
  agents_[agent].contact = std::move(contact);
  move_->held.insert(agent);
}

void Controller::pause_move() {
  if (move_->stage != Move::Stage::kWanted) outbox_.send(kEveryAgent, HoldReports{false});
  move_ = Move{.secret = std::move(move_->secret)};
}

void Controller::give_up_move(Error reason) {
  pause_move();
  move_.reset();
  outbox_.actions.emplace_back(NotMoved{std::move(reason)});
}

// The other nodes drop their links as the new head adopts them. If the chosen one is lost, that may have happened too.
Actions Controller::on_message_while_handing_over(const ReportEnvelope& envelope) {
  if (const auto* answer = std::get_if<Replicated>(&envelope.message))
    replicator_.on_replicated(envelope.agent, answer->position);
  const auto* answer = std::get_if<HandedOver>(&envelope.message);
  if (const auto* lost = std::get_if<Lost>(&envelope.message); lost != nullptr && envelope.agent != move_->agent)
    move_->losses.push_back(envelope);
  if (envelope.agent != move_->agent) return {};
  if (answer == nullptr || !answer->failure) {
    if (answer != nullptr || std::holds_alternative<Lost>(envelope.message)) resign(label(envelope.agent));
    return std::exchange(outbox_.actions, {});
  }
  const auto losses = std::move(move_->losses);
  give_up_move(*answer->failure);
  for (const ReportEnvelope& loss : losses) on_lost(loss.agent, std::get<Lost>(loss.message));
  return advance();
}

std::vector<CallBack> Controller::linked_members() const {
  std::vector<CallBack> members;
  for (int agent = 0; agent < agents_.size(); ++agent) {
    if (!agents_[agent].lost) members.push_back({agent, {label(agent), agents_[agent].contact}});
  }
  return members;
}

// What the attempt sends and says meanwhile has been sent and said before.
void Controller::replay(int number, std::vector<int> participants, const AttemptRecording& recording) {
  const Milliseconds now = outbox_.now;
  const Milliseconds began = now - recording.age;
  outbox_.now = began;
  script_.recall(recording.script);
  script_.begin_attempt();
  attempt_ = std::make_unique<Attempt>(outbox_, settings_, number, std::move(participants), recording.output);
  std::vector<AttemptRecording::Event> for_watchers;
  for (auto& event : recording.read()) {
    outbox_.now = began + event.time;
    if (!event.report) {
      ring_alarms();
    } else if (std::holds_alternative<Progress>(*event.report)) {
      for_watchers.push_back(std::move(event));
    } else {
      feed(event.agent, *event.report);
    }
    script_.take_outbox();
    std::erase_if(outbox_.actions, [](const Action& action) { return !std::holds_alternative<Launched>(action); });
  }
  outbox_.now = now;
  attempt_->watch_afresh();
  for (const auto& event : for_watchers) feed(event.agent, event.report.value());
  replicator_.lead();
  for (int agent = 0; agent < agents_.size(); ++agent) {
    agents_[agent].direct = true;
    agents_[agent].fence = 0;
    if (recording.held_agents.contains(agent)) continue;
    agents_.note_lost(agent);
    call_back(agent);
  }
}

}  // namespace dlrun
