#include "cli/draft.hpp"

#include <cctype>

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

Result<std::vector<std::string>> split_command(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char open_quote = 0;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const char letter = text[index];
    if (open_quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (letter == '\\' && open_quote != '\'' && index + 1 < text.size()) {
      words.back() += text[++index];
    } else if (letter == open_quote) {
      open_quote = 0;
    } else if (open_quote == 0 && (letter == '\'' || letter == '"')) {
      open_quote = letter;
    } else {
      words.back() += letter;
    }
  }
  if (open_quote != 0) return Error{format("{} has an unclosed quote", quote(text))};
  if (words.empty()) return Error{"the command is empty"};
  return words;
}

}  // namespace dlrun
