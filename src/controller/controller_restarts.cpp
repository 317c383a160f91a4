// The part of Controller that runs between two attempts.

#include <algorithm>
#include <iterator>

#include "base/format.hpp"
#include "base/text.hpp"
#include "controller/controller.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kLongestBackOff = kMinute;
constexpr Milliseconds kLongRun = 10 * kMinute;  // A failure after this is a new one, not the last one again.

// None, 1s, 2s, 4s and so on.
Milliseconds back_off(int earlier_failures) {
  return earlier_failures == 0 ? 0 : std::min(kSecond << std::min(earlier_failures - 1, 10), kLongestBackOff);
}

std::vector<int> without(const std::vector<int>& agents, const std::vector<int>& others) {
  std::vector<int> rest;
  std::set_difference(agents.begin(), agents.end(), others.begin(), others.end(), std::back_inserter(rest));
  return rest;
}

}  // namespace

// Once the ranks are gone, and all that they have said is known.
bool Controller::give_up() {
  if (grows_) return false;
  AttemptRecord record = attempt_->record();
  const Cause cause = record.outcome.cause.value_or(Cause());
  if (!cause.is_final) {
    if (!script_.is_crash_loop(cause.rank, attempt_->has_committed(), record.duration)) return false;
    // The exception may be that node's own, as for a file that only it lacks.
    if (agents_.is_replaced_after_fault(cause.agent.value(), fewest_nodes(), settings_.nodes)) return false;
    record.outcome.failure.value().message +=
        "\nthe same exception has come twice with no progress in between, so dlrun does not restart the job again";
  }
  record_attempt();
  halt(std::move(record.outcome), 0);
  return true;
}

void Controller::plan_restart() {
  phase_ = Phase::kPausing;
  notice_time_.reset();
  record_attempt();
  const AttemptRecord& record = records_.back();
  outbox_.note({AttemptCleared{record, findings_}});
  restart_time_ = outbox_.now;
  if (settings_.nodes_join) outbox_.send(kEveryAgent, FreePorts{});
  if (grows_) return;

  const auto& cause = record.outcome.cause;
  if (cause && cause->agent) ++agents_[*cause->agent].faults;
  if (const auto refuser = attempt_->refuser()) agents_[*refuser].unfit = true;
  if (record.duration >= kLongRun || script_.has_saved() || attempt_->has_committed()) failures_in_a_row_ = 0;
  restart_time_ += back_off(failures_in_a_row_++);
  ++restarts_used_;

  const Error& failure = record.outcome.failure.value();
  outbox_.warn(failure.hint.empty() ? failure.message : format("{}\nhint: {}", failure.message, failure.hint));
  const bool saves_through_dlrun = record.last_checkpoint != script_.newest_checkpoint();
  if (settings_.job.frameworks.hooks && attempt_->has_launched() && !saves_through_dlrun) {
    const Milliseconds began = attempt_->began();
    if (std::string loss = script_.describe_loss(began, began + record.duration); !loss.empty())
      outbox_.say(std::move(loss));
  }
  const auto seconds_until = [&](Milliseconds time) {
    return describe_duration((time - outbox_.now + kSecond - 1) / kSecond * kSecond);
  };
  if (agents_.fence() > restart_time_) {
    outbox_.say(format("waiting up to {}, until no rank can be left on a lost node", seconds_until(agents_.fence())));
  } else if (restart_time_ > outbox_.now) {
    outbox_.say(format("waiting {} before the next attempt", seconds_until(restart_time_)));
  }
}

void Controller::try_restart() {
  if (outbox_.now < std::max(restart_time_, agents_.fence())) return shortage_deadline_.reset();
  std::vector<int> participants = agents_.choose_participants(fewest_nodes(), settings_.nodes);
  const bool has_too_few = std::ssize(participants) < fewest_nodes();
  if (has_too_few || !replicator_.has_fresh_quorum()) {
    // The only node of a job could go on by itself too, but is far more likely to be down.
    const bool lacks_voters = !has_too_few || (!replicator_.has_fresh_quorum() && agents_.lost_count() > 1);
    const std::string shortage = lacks_voters ? "so many nodes are lost that they could have gone on under another head"
                                              : format("the job needs {}, but has {} left",
                                                       count_of(fewest_nodes(), "node"), participants.size());
    bool may_come = settings_.nodes_may_come_late;
    for (int agent = 0; agent < agents_.size(); ++agent)
      may_come |= agents_[agent].lost && agents_[agent].contact.port != 0;
    if (may_come && !shortage_deadline_) {
      shortage_deadline_ = outbox_.now + settings_.timeouts.start;
      outbox_.warn(format("{}; waiting up to {} (--start-timeout) for more", shortage,
                          describe_duration(settings_.timeouts.start)));
    }
    if (may_come && outbox_.now < *shortage_deadline_) return;
    Outcome outcome = last_outcome_;
    const std::string summary = outcome.failure->message.substr(0, outcome.failure->message.find('\n'));
    outcome.failure = {format("{}\ncannot restart: {}", summary, shortage),
                       lacks_voters ? "" : "--spares or --min-nodes would let it go on", outcome.exit_status()};
    return halt(std::move(outcome), 0);
  }
  shortage_deadline_.reset();
  growth_time_.reset();

  const auto left_out = without(attempt_->participants(), participants);
  const auto taken_in = without(participants, attempt_->participants());
  std::string text =
      grows_ ? "restarting" : format("restart {} of {}", restarts_used_, settings_.job.recovery.max_restarts);
  if (participants.size() != attempt_->participants().size())
    text += " on " + count_of(std::ssize(participants), "node");
  if (!left_out.empty()) text += ", without " + labels(left_out);
  if (!taken_in.empty()) text += ", with " + labels(taken_in);
  std::vector<int> doubtful = participants;
  std::erase_if(doubtful, [&](int agent) { return !agents_[agent].has_bad_gpu; });
  if (!doubtful.empty()) text += format("; {} has had a GPU fault, but no spare can take its place", labels(doubtful));
  outbox_.warn(std::move(text));
  newcomers_ = grows_ ? taken_in : std::vector<int>();
  begin_attempt(std::move(participants));
  expect_agents(outbox_.now);
}

}  // namespace dlrun
