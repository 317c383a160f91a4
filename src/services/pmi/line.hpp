#pragma once

// PMI-1's messages: single lines of "name=value" words, the first of which is "cmd".

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dlrun {

// Well above what the sizes in the answer to get_maxes allow.
inline constexpr std::size_t kMaxPmiLine = 4096;

class PmiLine {
 public:
  // Without the newline. Absent unless the first word has a value.
  static std::optional<PmiLine> parse(std::string_view text);

  const std::string& command() const { return words_.front().second; }

  // Empty when the line has no such word.
  std::string_view operator[](std::string_view name) const;

 private:
  std::vector<std::pair<std::string, std::string>> words_;
};

// Removes one whole line from the front of `buffer`.
std::optional<std::string> take_line(std::string& buffer);

}  // namespace dlrun
