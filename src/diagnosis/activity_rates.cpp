#include "diagnosis/activity_rates.hpp"

#include <algorithm>
#include <utility>

namespace dlrun {
namespace {

constexpr std::int64_t kFewestStepsInRate = 4;
constexpr Milliseconds kShortestSpan = 2 * kSecond;

}  // namespace

void ActivityRates::add(int attempt, const std::vector<RankView>& views, Milliseconds now) {
  if (std::exchange(attempt_, attempt) != attempt) ranks_.clear();
  for (const RankView& view : views) {
    Rank& rank = ranks_[view.rank];
    rank.seen = now;
    if (view.activity.step) rank.add_step({now, *view.activity.step});
    if (!view.activity.step) rank.steps.clear();
    if (view.activity.waited) rank.add_wait({view.activity.observed, *view.activity.waited});
  }
}

// One from long before the next is given up early, so that a user who begins to look soon sees the present.
bool ActivityRates::can_drop_oldest(const std::vector<Sample>& samples) {
  if (samples.size() <= 2) return false;
  return samples.back().time - samples[1].time >= (samples[1].time - samples[0].time > kSpan ? kShortestSpan : kSpan);
}

void ActivityRates::Rank::add_step(Sample step) {
  if (steps.empty() || step.count < steps.back().count) {  // Another training has begun.
    steps = {step};
    has_moved = false;
  }
  if (step.count == steps.back().count) return;
  // The first look may have come at the very end of a long step.
  if (!std::exchange(has_moved, true) && step.count == steps.back().count + 1) steps.clear();
  steps.push_back(step);
  while (can_drop_oldest(steps) && step.count - steps[1].count >= kFewestStepsInRate) steps.erase(steps.begin());
}

void ActivityRates::Rank::add_wait(Sample wait) {
  if (wait.time < waits.back().time) waits = {{}};  // It is another process of the rank.
  if (wait.time > waits.back().time) waits.push_back(wait);
  while (can_drop_oldest(waits)) waits.erase(waits.begin());
}

std::optional<double> ActivityRates::steps_per_second(int rank) const {
  const auto found = ranks_.find(rank);
  if (found == ranks_.end() || found->second.steps.empty()) return std::nullopt;
  const Sample& first = found->second.steps.front();
  const Sample& last = found->second.steps.back();
  if (last.time == first.time) return std::nullopt;
  const double step_time = static_cast<double>(last.time - first.time) / static_cast<double>(last.count - first.count);
  // The step under way has taken this long already, so the rate of a rank that is stuck falls at once.
  return kSecond / std::max(step_time, static_cast<double>(found->second.seen - last.time));
}

std::optional<double> ActivityRates::waiting_share(int rank) const {
  const auto found = ranks_.find(rank);
  if (found == ranks_.end() || found->second.waits.size() < 2) return std::nullopt;
  const Sample& first = found->second.waits.front();
  const Sample& last = found->second.waits.back();
  // Waits are sampled, so they may add up to a little more than the time.
  return std::min(1.0, static_cast<double>(last.count - first.count) / static_cast<double>(last.time - first.time));
}

}  // namespace dlrun
