#include "plan/rank_set.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"

namespace dlrun {

std::optional<RankSet> parse_rank_set(std::string_view text) {
  RankSet ranks;
  for (const auto item : split(text, ',')) {
    const auto bounds = split(item, '-');
    const auto first = parse_in_range(trim(bounds.front()), 0, kMaxRanks);
    const auto last = parse_in_range(trim(bounds.back()), 0, kMaxRanks);
    if (bounds.size() > 2 || !first || !last || *last < *first) return std::nullopt;
    ranks.push_back({*first, *last});
  }
  return ranks;
}

bool includes(const RankSet& ranks, int rank) {
  return std::any_of(ranks.begin(), ranks.end(),
                     [&](const RankRange& range) { return range.first <= rank && rank <= range.last; });
}

}  // namespace dlrun
