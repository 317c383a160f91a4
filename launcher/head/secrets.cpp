#include "head/secrets.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kLongestShownCommand = 16384;
constexpr std::size_t kShortestSecret = 8;  // Shorter values turn up in a text by chance.

bool is_named_like_credential(std::string_view name) {
  constexpr std::array kEndings{"token", "secret", "key", "password", "passwd", "_pass"};
  const std::string lower = to_lower(name);
  return std::any_of(kEndings.begin(), kEndings.end(), [&](const char* ending) { return lower.ends_with(ending); });
}

// A failed command is quoted, and may be `export HF_TOKEN=...`.
Environment assignments_in(const std::vector<std::string>& commands) {
  Environment assigned;
  for (const auto& command : commands) {
    for (const std::string_view word : split_words(command)) {
      const auto equals = word.find('=');
      const auto start = word.find_first_not_of("='\"", equals);
      if (start == std::string_view::npos) continue;
      assigned.emplace(word.substr(0, equals), word.substr(start, word.find_first_of("'\";&", start) - start));
    }
  }
  return assigned;
}

}  // namespace

Secrets::Secrets(const JobSpec& job) {
  const Environment assigned = assignments_in(job.setup);
  for (const Environment* variables : {&job.overrides, &job.forwarded, &assigned}) {
    for (const auto& [name, value] : *variables) {
      if (!is_named_like_credential(name)) continue;
      // A rank's words are kept as printable lines.
      for (const auto line : split(value, '\n')) {
        if (trim(line).size() >= kShortestSecret) named_values_.emplace_back(name, printable(trim(line)));
      }
    }
  }
  std::stable_sort(named_values_.begin(), named_values_.end(),
                   [](const auto& left, const auto& right) { return left.second.size() > right.second.size(); });
}

std::string Secrets::hide_in(std::string text) const {
  for (const auto& [name, value] : named_values_) {
    for (auto start = text.find(value); start != std::string::npos; start = text.find(value, start + name.size() + 1))
      text.replace(start, value.size(), "$" + name);
  }
  return text;
}

std::vector<std::string> Secrets::shown_command(const Program& program) const {
  std::vector<std::string> words{(program.is_module ? "-m " : "") + hide_in(printable(program.name))};
  std::size_t size = 0;
  bool follows_name = false;
  for (const auto& argument : program.arguments) {
    std::string word = hide_in(printable(argument));
    const auto equals = word.find('=');
    const bool is_named = is_named_like_credential(std::string_view(word).substr(0, equals));
    const std::size_t value = is_named && equals != std::string::npos ? equals + 1 : 0;
    const bool is_value = value > 0 || (follows_name && !word.starts_with("--"));
    follows_name = is_named && equals == std::string::npos && word.starts_with('-');
    if (is_value && word.size() - value >= kShortestSecret) word.replace(value, std::string::npos, "***");
    size += word.size() + 1;
    words.push_back(size > kLongestShownCommand ? "..." : std::move(word));
    if (size > kLongestShownCommand) break;
  }
  return words;
}

}  // namespace dlrun
