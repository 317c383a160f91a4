#include "output/retention.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <tuple>

#include "base/text.hpp"

namespace dlrun {
namespace {

std::optional<double> value_of(const Summary& summary, std::string_view name) {
  for (const auto& metric : summary.metrics) {
    if (metric.name == name) return metric.value;
  }
  return std::nullopt;
}

struct Candidate {
  const Committed* checkpoint;
  bool kept;
};

void keep_best(std::vector<Candidate>& newest_first, const KeepBest& rule, bool keep_unrated) {
  std::vector<std::pair<double, std::size_t>> ranking;  // The lowest comes first, and of equals the newer.
  for (std::size_t index = 0; index < newest_first.size(); ++index) {
    const auto value = value_of(newest_first[index].checkpoint->summary, rule.metric);
    if (!value && keep_unrated) newest_first[index].kept = true;
    if (value && !std::isnan(*value)) ranking.emplace_back(rule.highest ? -*value : *value, index);
  }
  std::sort(ranking.begin(), ranking.end());
  for (int place = 0; place < rule.count && place < std::ssize(ranking); ++place) {
    newest_first[ranking[place].second].kept = true;
  }
}

}  // namespace

std::optional<KeepBest> parse_keep_best(std::string_view text) {
  const auto first = text.find(':');
  const auto last = text.rfind(':');
  if (first == std::string_view::npos || last <= first + 1) return std::nullopt;
  const auto count = parse_in_range(text.substr(0, first), 1, INT_MAX);
  const auto direction = text.substr(last + 1);
  if (!count || (direction != "min" && direction != "max")) return std::nullopt;
  return KeepBest{*count, std::string(text.substr(first + 1, last - first - 1)), direction == "max"};
}

std::int64_t last_sequence_of(const std::vector<Found>& checkpoints) {
  constexpr std::int64_t kRoomForUnreadable = 1'000'000;
  std::int64_t highest = 0;
  std::int64_t room = 0;
  for (const auto& found : checkpoints) {
    if (found.summary) highest = std::max(highest, found.summary->sequence);
    if (!found.summary && !found.marked) room += kRoomForUnreadable;
  }
  return highest + room;
}

Error empty_checkpoint_error() {
  return {"no rank wrote a file in it, though earlier checkpoints have files",
          "save into the directory that the checkpoint call gives"};
}

bool is_older(const Committed& left, const Committed& right) {
  return std::tie(left.summary.sequence, left.summary.step, left.name) <
         std::tie(right.summary.sequence, right.summary.step, right.name);
}

std::vector<std::string> choose_expired(const std::vector<Committed>& checkpoints, const Retention& retention,
                                        std::string_view in_use) {
  if (!retention.last && !retention.best) return {};
  const auto is_rated = [&](const Committed& one) { return value_of(one.summary, retention.best->metric).has_value(); };
  if (retention.best && std::ranges::none_of(checkpoints, is_rated)) return {};
  std::vector<Candidate> candidates;
  candidates.reserve(checkpoints.size());
  for (const auto& checkpoint : checkpoints) candidates.push_back({&checkpoint, checkpoint.name == in_use});
  std::sort(candidates.begin(), candidates.end(), [](const Candidate& left, const Candidate& right) {
    return is_older(*right.checkpoint, *left.checkpoint);
  });

  const int recent = std::max(retention.last.value_or(1), 1);
  for (int place = 0; place < recent && place < std::ssize(candidates); ++place) candidates[place].kept = true;
  if (retention.best) keep_best(candidates, *retention.best, !retention.last);

  std::vector<std::string> expired;
  for (auto candidate = candidates.rbegin(); candidate != candidates.rend(); ++candidate) {
    if (!candidate->kept) expired.push_back(candidate->checkpoint->name);
  }
  return expired;
}

}  // namespace dlrun
