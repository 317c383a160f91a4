#include "checkpoints/retention.hpp"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/soundness.hpp"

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

void keep_best(const std::vector<Candidate*>& newest_first, const KeepBest& rule, bool keep_unrated) {
  std::vector<std::pair<double, std::size_t>> ranking;  // The lowest comes first, and of equals the newer.
  for (std::size_t index = 0; index < newest_first.size(); ++index) {
    const auto value = value_of(newest_first[index]->checkpoint->summary, rule.metric);
    if (!value && keep_unrated) newest_first[index]->kept = true;
    if (value && !std::isnan(*value)) ranking.emplace_back(rule.highest ? -*value : *value, index);
  }
  std::sort(ranking.begin(), ranking.end());
  for (int place = 0; place < rule.count && place < std::ssize(ranking); ++place) {
    newest_first[ranking[place].second]->kept = true;
  }
}

// Applies the rules as if those less sound than `worst` were not there.
void keep_by_rules(std::vector<Candidate>& newest_first, const Retention& retention, Soundness worst) {
  std::vector<Candidate*> counted;
  for (auto& candidate : newest_first) {
    if (soundness_of(candidate.checkpoint->summary) <= worst) counted.push_back(&candidate);
  }
  if (counted.empty()) return;
  const int recent = std::max(retention.last.value_or(1), 1);
  for (int place = 0; place < recent && place < std::ssize(counted); ++place) counted[place]->kept = true;
  if (retention.best) keep_best(counted, *retention.best, !retention.last);
  for (auto& candidate : newest_first) {
    candidate.kept |= candidate.checkpoint->name == counted[0]->checkpoint->summary.assessment.fallback.name;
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

std::string advise_on_full_disk(const Retention& retention, std::int64_t kept, std::int64_t bytes) {
  const bool could_keep_fewer = retention.last.value_or(kept) > 1 || (retention.best && retention.best->count > 1);
  return format("a file system or your quota is full; a save needs {} beside the {} kept, so free some space{}",
                describe_bytes(bytes), count_of(kept, "checkpoint"),
                !could_keep_fewer ? ""
                : retention.best  ? ", or lower --keep-best or --keep-last"
                                  : ", or keep fewer with --keep-last");
}

std::vector<std::string> choose_expired(const std::vector<Committed>& checkpoints, const Retention& retention,
                                        std::string_view in_use) {
  if (checkpoints.empty() || (!retention.last && !retention.best)) return {};
  const Summary& newest = std::ranges::max_element(checkpoints, is_older)->summary;
  std::vector<Candidate> candidates;
  bool is_any_rated = false;
  for (const auto& checkpoint : checkpoints) {
    const Summary& summary = checkpoint.summary;
    if (summary.assessment.run != newest.assessment.run) continue;
    const bool was_skipped = soundness_of(summary) != Soundness::kSound && summary.step > newest.step;
    candidates.push_back({&checkpoint, checkpoint.name == in_use || summary.adopted || was_skipped});
    is_any_rated |= retention.best && value_of(summary, retention.best->metric);
  }
  if (retention.best && !is_any_rated) return {};
  std::sort(candidates.begin(), candidates.end(), [](const Candidate& left, const Candidate& right) {
    return is_older(*right.checkpoint, *left.checkpoint);
  });
  for (const Soundness worst : {Soundness::kSound, Soundness::kDiverged, Soundness::kOddFiles}) {
    keep_by_rules(candidates, retention, worst);
  }

  std::vector<std::string> expired;
  for (auto candidate = candidates.rbegin(); candidate != candidates.rend(); ++candidate) {
    if (!candidate->kept) expired.push_back(candidate->checkpoint->name);
  }
  return expired;
}

}  // namespace dlrun
