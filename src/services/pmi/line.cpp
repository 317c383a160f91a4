#include "services/pmi/line.hpp"

#include "base/text.hpp"

namespace dlrun {

std::optional<PmiLine> PmiLine::parse(std::string_view text) {
  PmiLine line;
  for (const std::string_view word : split_words(text)) {
    const std::size_t equals = word.find('=');
    const bool is_named = equals != std::string_view::npos;
    if (line.words_.empty() && !is_named) return std::nullopt;
    if (!is_named) continue;
    const std::string_view name = word.substr(0, equals);
    // These come last, and may hold spaces.
    if (name == "value" || name == "message" || name == "error_msg") {
      line.words_.emplace_back(name, text.substr(word.data() - text.data() + equals + 1));
      break;
    }
    line.words_.emplace_back(name, word.substr(equals + 1));
  }
  if (line.words_.empty()) return std::nullopt;
  return line;
}

std::string_view PmiLine::operator[](std::string_view name) const {
  for (const auto& [candidate, value] : words_) {
    if (candidate == name) return value;
  }
  return {};
}

std::optional<std::string> take_line(std::string& buffer) {
  const std::size_t end = buffer.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = buffer.substr(0, end);
  buffer.erase(0, end + 1);
  return line;
}

}  // namespace dlrun
