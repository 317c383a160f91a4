#include "head/secrets.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kShortestSecret = 8;  // Shorter values turn up in a text by chance.

bool is_named_like_credential(std::string_view name) {
  constexpr std::array kEndings{"token", "secret", "key", "password", "passwd", "_pass"};
  const std::string lower = to_lower(name);
  return std::any_of(kEndings.begin(), kEndings.end(), [&](const char* ending) { return lower.ends_with(ending); });
}

}  // namespace

Secrets::Secrets(const JobSpec& job) {
  for (const Environment* variables : {&job.overrides, &job.forwarded}) {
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

}  // namespace dlrun
