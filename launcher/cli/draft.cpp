#include "cli/draft.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

std::string add(std::vector<std::string>& list, Value value) {
  list.push_back(value);
  return value.empty() ? "a value" : "";
}

std::string set_count(std::optional<int>& field, Value value, int most) {
  field = parse_in_range(value, 1, most);
  return field ? "" : format("a whole number from 1 to {}", most);
}

std::string set_natural(int& field, Value value, int most) {
  const auto number = parse_in_range(value, 0, most);
  return number ? set(field, *number) : format("a whole number from 0 to {}", most);
}

std::string set_duration(Milliseconds& field, Value value, Milliseconds least) {
  const auto span = parse_duration(value);
  if (span && *span >= least) return set(field, *span);
  return format("a time such as 500ms, 30s, 5m or 2h{}", least > 0 ? ", of at least " + describe_duration(least) : "");
}

std::string is_the_default(Draft& /*request*/, Value /*value*/) { return {}; }

bool is_one_of(std::string_view word, std::string_view words) {
  while (!words.empty()) {
    const std::size_t length = std::min(words.find(' '), words.size());
    if (words.substr(0, length) == word) return true;
    words.remove_prefix(std::min(length + 1, words.size()));
  }
  return false;
}

}  // namespace dlrun
