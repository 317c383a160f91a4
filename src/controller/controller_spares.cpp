// The part of Controller that finds spares for nodes that do not get ready. No rank has started and nothing is claimed
// by then, so it costs no restart.

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "controller/controller.hpp"

namespace dlrun {
namespace {

// How long the others wait for a node before a spare takes its place. A mistake costs nothing: they swap roles.
Milliseconds swap_timeout(const Timeouts& timeouts) {
  return std::min({10 * kSecond, timeouts.node, timeouts.start / 4});
}

// The same before the job starts on fewer nodes.
Milliseconds shrink_timeout(const Timeouts& timeouts) { return std::min(timeouts.node, timeouts.start / 2); }

}  // namespace

// The attempt still waits for some of its nodes to get ready.
bool Controller::is_gathering() const {
  return phase_ == Phase::kAttempting && !attempt_->has_ended() && attempt_->plan().nodes.empty();
}

// Whether the attempt can begin on `nodes` nodes without these participants.
bool Controller::can_replace(const std::vector<int>& agents, int nodes) const {
  if (!is_gathering() || agents_.usable_count() < nodes) return false;
  if (attempt_->number() > 0) return true;
  // Without one node's checkpoints the job would begin again at step 0. And the user has named rank 0's address.
  const bool names_first = settings_.job.overrides.contains("MASTER_ADDR") && agents.front() == 0;
  return !settings_.job.output.per_node && !names_first;
}

void Controller::note_answer() {
  last_answer_ = outbox_.now;
  if (agents_.size() > fewest_nodes()) swap_time_ = outbox_.now + swap_timeout(settings_.timeouts);
}

Actions Controller::on_host_failure(int agent, Error error, Milliseconds now) {
  outbox_.now = now;
  if (phase_ == Phase::kConcluded || agents_[agent].lost) return {};
  const bool has_choice = agents_.size() > fewest_nodes();
  if (!has_choice) return on_failure(std::move(error), now);
  outbox_.actions.emplace_back(Bypass{agent});
  if (agents_[agent].announced) return advance();  // Its link will tell.

  agents_.note_lost(agent);
  if (!attempt_->depends_on(agent) || attempt_->has_ended()) {
    if (!is_stopping()) outbox_.warn(format("{} cannot serve as a spare: {}", label(agent), error.message));
  } else if (can_replace({agent}, fewest_nodes())) {
    outbox_.warn(std::move(error.message));
    replace_unusable_nodes();
  } else if (attempt_->number() > 0) {
    attempt_->fail(loss_of(agent, label(agent), error.message));
  } else {
    if (settings_.job.output.per_node) {
      error.hint += format("{}the job does not start without it, as it may hold checkpoints (--output-per-node)",
                           error.hint.empty() ? "" : "; ");
    }
    halt({refusals_.empty() ? std::move(error) : refusals_.front().second}, SIGTERM);
  }
  return advance();
}

// A node that cannot run the job may be broken, or the job may be. If a spare gets ready, it was the node. Returns
// whether the refusal is dealt with.
bool Controller::set_aside(int agent, const Error& refusal) {
  if (!is_gathering() || attempt_->number() > 0) return false;
  agents_[agent].unfit = true;
  refusals_.emplace_back(agent, refusal);
  if (can_replace({agent}, static_cast<int>(attempt_->participants().size()))) {
    replace_unusable_nodes();
  } else {
    attempt_->end({refusals_.front().second});
  }
  return true;
}

void Controller::on_swap_time() {
  swap_time_.reset();
  if (is_stopping()) return;
  if (is_gathering()) swap_time_ = outbox_.now + swap_timeout(settings_.timeouts);
  std::vector<int> silent;
  for (int agent = 0; agent < agents_.size(); ++agent) {
    if (agents_[agent].is_usable() && !agents_[agent].announced) silent.push_back(agent);
  }
  if (agents_.usable_count() - std::ssize(silent) < fewest_nodes()) {
    if (is_gathering() && !refusals_.empty()) attempt_->end({refusals_.front().second});
    return;
  }
  std::erase_if(silent, [&](int agent) { return std::exchange(agents_[agent].late, true); });
  for (const int agent : silent) outbox_.actions.emplace_back(Bypass{agent});
  // Nodes that share a branch with a silent one have had no chance to get ready until now.
  if (silent.empty() && is_gathering()) {
    for (const int agent : attempt_->unready_agents()) agents_[agent].late = true;
  }
  std::erase_if(silent, [&](int agent) { return attempt_->depends_on(agent); });
  if (!silent.empty()) outbox_.say(format("no answer from {}; the job does not wait for a spare", labels(silent)));
  replace_unusable_nodes();
}

// Puts spares in the place of nodes that are lost, unfit or late. Without one, it leaves such a node out if it may.
void Controller::replace_unusable_nodes(bool is_last_chance) {
  if (!is_gathering()) return;
  const std::vector<int>& before = attempt_->participants();
  const std::vector<int> spares = agents_.spares(before);
  auto spare = spares.begin();
  const auto is_ready = [&](int agent) { return agents_[agent].is_usable() && agents_[agent].ready; };
  const bool has_enough =
      std::ranges::count_if(before, is_ready) + std::ranges::count_if(spares, is_ready) >= fewest_nodes();
  const bool has_waited = outbox_.now - last_answer_ >= shrink_timeout(settings_.timeouts);

  std::vector<int> participants;
  for (const int agent : before) {
    const AgentTable::Agent& known = agents_[agent];
    const bool is_late = !known.ready && (known.late || is_last_chance) && can_replace({agent}, fewest_nodes());
    const std::string delay =
        known.is_usable() ? format("{} {}; ", label(agent), known.announced ? "is not ready" : "does not answer") : "";
    if (spare != spares.end() && (!known.is_usable() || (is_late && is_ready(*spare)))) {
      if (!known.unfit) outbox_.warn(format("{}{} takes the place of {}", delay, label(*spare), label(agent)));
      participants.push_back(*spare++);
    } else if (!known.is_usable() || (is_late && has_enough && (is_last_chance || (has_waited && !known.announced)))) {
      outbox_.warn(format("{}starting without {} (--min-nodes)", delay, label(agent)));
    } else {
      participants.push_back(agent);
    }
  }
  std::ranges::sort(participants);
  if (participants != before) change_participants(std::move(participants));
}

// The agents have prepared for this attempt already, so only the head's side of it begins anew.
void Controller::change_participants(std::vector<int> participants) {
  make_attempt(attempt_->number(), std::move(participants));
  for (const int agent : attempt_->participants()) {
    AgentTable::Agent& known = agents_[agent];
    agents_.note_needed(agent);
    if (agent == attempt_->participants().front() && !std::exchange(known.holds_ports, true)) {
      known.owes_ports = true;
      known.prepared = false;
      known.ready.reset();
    }
    if (!known.prepared) prepare(agent);
  }
  for (const int agent : attempt_->participants()) {
    if (const auto& ready = agents_[agent].ready) feed(agent, *ready);
  }
}

}  // namespace dlrun
