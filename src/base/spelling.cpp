#include "base/spelling.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace dlrun {
namespace {

// A slip is a letter that is missing, extra or wrong, or two that are swapped.
std::size_t count_slips(std::string_view left, std::string_view right) {
  std::vector<std::vector<std::size_t>> slips(left.size() + 1, std::vector<std::size_t>(right.size() + 1));
  for (std::size_t row = 0; row <= left.size(); ++row) {
    for (std::size_t column = 0; column <= right.size(); ++column) {
      std::size_t& fewest = slips[row][column] = std::max(row, column);
      if (row == 0 || column == 0) continue;
      const std::size_t replaced = slips[row - 1][column - 1] + (left[row - 1] == right[column - 1] ? 0 : 1);
      fewest = std::min({replaced, slips[row - 1][column] + 1, slips[row][column - 1] + 1});
      if (row > 1 && column > 1 && left[row - 1] == right[column - 2] && left[row - 2] == right[column - 1])
        fewest = std::min(fewest, slips[row - 2][column - 2] + 1);
    }
  }
  return slips.back().back();
}

}  // namespace

std::optional<std::string> suggest(std::string_view typed, const std::vector<std::string_view>& known) {
  const std::size_t letters = typed.size() - std::min(typed.find_first_not_of('-'), typed.size());
  if (letters < 3) return std::nullopt;
  const std::size_t farthest = letters < 5 ? 1 : 2;  // Two slips turn a short word into any other.
  std::optional<std::string> hint;
  std::size_t best = farthest + 1;
  for (const std::string_view word : known) {
    if (typed.size() > word.size() + farthest) continue;
    const std::size_t slips = word.starts_with(typed) ? farthest : count_slips(typed, word);
    if (slips >= best) continue;
    best = slips;
    hint = format("did you mean {}?", word);
  }
  return hint;
}

}  // namespace dlrun
