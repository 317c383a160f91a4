// The part of Controller that runs between two attempts.

#include <algorithm>
#include <iterator>

#include "base/format.hpp"
#include "base/text.hpp"
#include "job/controller.hpp"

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

void Controller::plan_restart() {
  phase_ = Phase::kPausing;
  notice_time_.reset();
  record_attempt();
  const AttemptRecord& record = records_.back();
  restart_time_ = turn_.now;
  if (settings_.nodes_join) turn_.send(kEveryAgent, FreePorts{});
  if (grows_) return;

  const auto& cause = record.outcome.cause;
  if (cause && cause->agent) ++pool_[*cause->agent].faults;
  if (const auto refuser = attempt_->refuser()) pool_[*refuser].unfit = true;
  if (record.duration >= kLongRun) failures_in_a_row_ = 0;
  restart_time_ += back_off(failures_in_a_row_++);
  ++restarts_used_;

  const Error& failure = record.outcome.failure.value();
  turn_.warn(failure.hint.empty() ? failure.message : format("{}\nhint: {}", failure.message, failure.hint));
  const auto seconds_until = [&](Milliseconds time) {
    return describe_duration((time - turn_.now + kSecond - 1) / kSecond * kSecond);
  };
  if (pool_.fence() > restart_time_) {
    turn_.say(format("waiting up to {}, until no rank can be left on a lost node", seconds_until(pool_.fence())));
  } else if (restart_time_ > turn_.now) {
    turn_.say(format("waiting {} before the next attempt", seconds_until(restart_time_)));
  }
}

void Controller::try_restart() {
  if (turn_.now < std::max(restart_time_, pool_.fence())) return shortage_deadline_.reset();
  std::vector<int> lineup = pool_.line_up(fewest_nodes(), settings_.nodes);
  if (std::ssize(lineup) < fewest_nodes()) {
    const std::string shortage =
        format("the job needs {}, but has {} left", count_of(fewest_nodes(), "node"), lineup.size());
    bool may_come = settings_.nodes_may_come_late;
    for (int agent = 0; agent < pool_.size(); ++agent) may_come |= pool_[agent].lost && pool_[agent].contact.port != 0;
    if (may_come && !shortage_deadline_) {
      shortage_deadline_ = turn_.now + settings_.timeouts.start;
      turn_.warn(format("{}; waiting up to {} (--start-timeout) for more", shortage,
                        describe_duration(settings_.timeouts.start)));
    }
    if (may_come && turn_.now < *shortage_deadline_) return;
    Outcome outcome = records_.back().outcome;
    const std::string summary = outcome.failure->message.substr(0, outcome.failure->message.find('\n'));
    outcome.failure = {format("{}\ncannot restart: {}", summary, shortage),
                       "--spares or --min-nodes would let it go on", outcome.exit_status()};
    return halt(std::move(outcome), 0);
  }
  shortage_deadline_.reset();
  growth_time_.reset();

  const auto left_out = without(attempt_->lineup(), lineup);
  const auto taken_in = without(lineup, attempt_->lineup());
  std::string text =
      grows_ ? "restarting" : format("restart {} of {}", restarts_used_, settings_.job.recovery.max_restarts);
  if (lineup.size() != attempt_->lineup().size()) text += " on " + count_of(std::ssize(lineup), "node");
  if (!left_out.empty()) text += ", without " + labels(left_out);
  if (!taken_in.empty()) text += ", with " + labels(taken_in);
  turn_.warn(std::move(text));
  newcomers_ = grows_ ? taken_in : std::vector<int>();
  begin_attempt(std::move(lineup));
  expect_agents(turn_.now);
}

}  // namespace dlrun
