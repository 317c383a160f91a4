// The part of Controller that provides for the loss of the head, and that takes over from one that is lost.

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "controller/controller.hpp"
#include "protocol/packing.hpp"

namespace dlrun {
namespace {

// Each gets all of a detached job's output.
constexpr std::size_t kMostVoters = 7;
constexpr Milliseconds kTimeToBeElected = 10 * kSecond;
constexpr Milliseconds kTimeAfterObjection = 500;
constexpr Milliseconds kTimeToReturn = kSecond;  // Or the job might begin again on fewer nodes than it has.

// Evenly, since neighbours tend to share a switch.
void add_some(std::vector<int>& chosen, const std::vector<int>& agents, std::size_t most) {
  const std::size_t count = std::min(agents.size(), most);
  for (std::size_t index = 0; index < count; ++index) chosen.push_back(agents[index * agents.size() / count]);
}

}  // namespace

struct Controller::Memory {
  int attempt = 0;
  std::vector<int> participants;
  bool is_recorded = false;
  int restarts_used = 0;
  int failures_in_a_row = 0;
  std::vector<AgentTable::Agent> agents;
  ScriptMemory script;
  OutputHistory output;
  std::vector<Host> joined_hosts;
};

std::string Controller::pack_memory() const {
  Memory memory{attempt_->number(), attempt_->participants(),  is_recorded_, restarts_used_, failures_in_a_row_, {},
                script_.memory(),   attempt_->output_history()};
  for (int agent = 0; agent < agents_.size(); ++agent) memory.agents.emplace_back(agents_[agent]).ready.reset();
  if (settings_.nodes_join) memory.joined_hosts = settings_.hosts;
  return packing::to_bytes(memory);
}

Actions Controller::inherit(Inheritance inheritance, Milliseconds now) {
  outbox_.now = now;
  Memory memory = packing::from_bytes<Memory>(inheritance.replica.succession.memory).value();
  former_host_ = inheritance.replica.succession.head_host;
  replicator_.inherit(inheritance);
  restarts_used_ = memory.restarts_used;
  failures_in_a_row_ = memory.failures_in_a_row;
  if (settings_.nodes_join) settings_.hosts = std::move(memory.joined_hosts);
  agents_ = AgentTable(std::move(memory.agents));
  review_time_ = now;
  if (inheritance.attempt) {
    replay(memory.attempt, std::move(memory.participants),
           packing::from_bytes<AttemptRecording>(*inheritance.attempt).value());
    return std::exchange(outbox_.actions, {});
  }

  script_.recall(std::move(memory.script));
  attempt_ = std::make_unique<Attempt>(outbox_, settings_, memory.attempt, std::move(memory.participants),
                                       std::move(memory.output));
  outbox_.actions.clear();  // It has not begun just now.
  is_recorded_ = memory.is_recorded;
  phase_ = Phase::kStanding;
  restarts_ = true;
  former_fence_ = now + inheritance.fence;
  election_deadline_ = now + std::max(kTimeToBeElected, settings_.timeouts.node);
  for (int agent = 0; agent < agents_.size(); ++agent) {
    agents_.note_lost(agent);
    agents_[agent].cut_off = true;
    if (is_voter(agent)) call_back(agent);
  }
  return advance();
}

Actions Controller::on_replicator_change(Milliseconds now) {
  outbox_.now = now;
  return advance();
}

bool Controller::is_voter(int agent) const {
  return std::ranges::any_of(replicator_.replica().succession.electorates,
                             [&](const Electorate& it) { return std::ranges::count(it, agent, &Voter::agent) > 0; });
}

void Controller::stand() {
  if (outbox_.now >= election_deadline_) return resign({});
  if (replicator_.replica().position.term != replicator_.term() && replicator_.has_quorum()) replicator_.lead();
  replicator_.flush();
  if (replicator_.has_committed_own()) take_over();
}

// Any node that has not answered may have had ranks of the former head's.
void Controller::take_over() {
  outbox_.actions.emplace_back(TookOver{});
  for (int agent = 0; agent < agents_.size(); ++agent) {
    if (!agents_[agent].lost) continue;
    agents_[agent].fence = std::max(former_fence_, outbox_.now + kTimeToReturn);
    if (!is_voter(agent)) call_back(agent);
  }
  attempt_->fail({.kind = Cause::Kind::kNodeLost,
                  .summary = format("lost the job's head on {}; {} has taken over", former_host_,
                                    settings_.head_host == former_host_ ? "a new one there" : settings_.head_host),
                  .host = former_host_});
  restarts_ = !halted_ && (is_recorded_ || restarts_used_ < settings_.job.recovery.max_restarts);
  phase_ = is_recorded_ ? Phase::kPausing : Phase::kClearing;
  last_outcome_ = attempt_record().outcome;
  if (is_recorded_) outbox_.warn(last_outcome_.failure.value().message);
}

void Controller::on_superseded(const Superseded& objection) {
  // One voter's objection need not cost the election, but a head that will lose it keeps the others from the next.
  if (phase_ == Phase::kStanding) {
    election_deadline_ = std::min(election_deadline_, outbox_.now + kTimeAfterObjection);
  } else if (objection.position.term > replicator_.term()) {
    resign(objection.head_host);
  }
}

void Controller::resign(std::string successor) {
  phase_ = Phase::kConcluded;
  has_resigned_ = true;
  restarts_ = false;
  outbox_.actions.emplace_back(Resign{std::move(successor)});
}

// The voters that it blames will be lost in a moment.
void Controller::on_lease_expired(int agent) {
  const auto stalest = replicator_.stalest_voter();
  if (attempt_->has_ended() || (!stalest && !attempt_->depends_on(agent))) return;
  const int lost = stalest.value_or(agent);
  fail_by_loss(lost, format("{} for {}", kSilence, describe_duration(settings_.timeouts.node)));
}

// Spares never outnumber the others by much, so that their loss does not end a healthy attempt.
void Controller::review_voters() {
  review_time_ = outbox_.now + std::max<Milliseconds>(settings_.timeouts.node / 8, 1);
  std::vector<int> working;
  std::vector<int> spares;
  for (int agent = 0; agent < agents_.size(); ++agent) {
    if (agents_[agent].contact.port != 0 && replicator_.is_fresh(agent))
      (attempt_->depends_on(agent) ? working : spares).push_back(agent);
  }
  std::vector<int> chosen;
  add_some(chosen, working, kMostVoters);
  add_some(chosen, spares, std::min(kMostVoters - chosen.size(), std::max<std::size_t>(chosen.size(), 2)));
  std::ranges::sort(chosen);
  Electorate voters;
  for (const int agent : chosen) voters.push_back({agent, agents_[agent].contact});
  replicator_.set_voters(std::move(voters));
  replicator_.check_voters();
}

// A hook's answer may let the script remove its older checkpoints, so a successor must know of the new one by then.
void Controller::replicate() {
  if (has_resigned_) return;
  if (settings_.has_successors && phase_ != Phase::kConcluded) {
    if (!review_time_ && attempt_->has_launched()) review_time_ = outbox_.now;
    const MemoryKey key{attempt_->number(), attempt_->has_launched(), attempt_->has_committed(), is_recorded_,
                        is_stopping()};
    if (review_time_ && std::exchange(replicated_key_, key) != key)
      replicator_.set_memory(pack_memory(), is_stopping());
    if (review_time_ && outbox_.now >= *review_time_) review_voters();
  }
  replicator_.flush();
  if (!replicator_.is_memory_committed()) return;
  // An agent knows its last attempt by the number. A follower does not, since taking in nodes costs no restart.
  is_end_known_ = is_stopping() || (!settings_.nodes_join && attempt_->number() >= settings_.job.recovery.max_restarts);
  for (auto& order : std::exchange(held_answers_, {})) outbox_.send(order.agent, std::move(order.message));
}

}  // namespace dlrun
