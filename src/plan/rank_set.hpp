#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace dlrun {

struct RankRange {
  int first = 0;
  int last = 0;
};

using RankSet = std::vector<RankRange>;

// Reads "0,4-7".
std::optional<RankSet> parse_rank_set(std::string_view text);

bool includes(const RankSet& ranks, int rank);

}  // namespace dlrun
