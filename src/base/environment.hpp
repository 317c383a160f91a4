#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace dlrun {

// Variables as a value. Names and values are bytes, not text.
using Environment = std::map<std::string, std::string, std::less<>>;

Environment current_environment();
// Only while the process has one thread.
void change_own_environment(Environment (*change)(Environment));

// Absent when the variable is unset or empty.
std::optional<std::string> lookup(const Environment& environment, std::string_view name);

}  // namespace dlrun
