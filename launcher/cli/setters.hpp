#pragma once

// The parts that the tables of flags are made of. Each returns what it expected instead of `value`, or nothing.

#include <optional>
#include <string>
#include <vector>

#include "cli/draft.hpp"

namespace dlrun {

using Value = const std::string&;

inline constexpr Milliseconds kShortestTimeout = 100;

template <typename Field, typename Setting>
std::string set(Field& field, Setting setting) {
  field = std::move(setting);
  return {};
}

template <typename Field>
std::string set_text(Field& field, Value value) {
  return value.empty() ? "a value" : set(field, value);
}

std::string add(std::vector<std::string>& list, Value value);
std::string set_count(std::optional<int>& field, Value value, int most);
std::string set_natural(int& field, Value value, int most);
std::string set_duration(Milliseconds& field, Value value, Milliseconds least);

// For a peer's flag that asks for what dlrun does anyway.
std::string is_the_default(Draft& request, Value value);

// Whether `word` is one of the space-separated `words`.
bool is_one_of(std::string_view word, std::string_view words);

}  // namespace dlrun
