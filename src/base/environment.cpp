#include "base/environment.hpp"

#include <unistd.h>

#include <cstdlib>

namespace dlrun {

Environment current_environment() {
  Environment environment;
  // After clearenv, in a program that uses libdlrun, there is no list at all.
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    if (equals != std::string_view::npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

void change_own_environment(Environment (*change)(Environment)) {
  const Environment before = current_environment();
  const Environment after = change(before);
  for (const auto& [name, value] : before) {
    if (!after.contains(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : after) {
    if (lookup(before, name) != value) setenv(name.c_str(), value.c_str(), 1);
  }
}

std::optional<std::string> lookup(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  if (found == environment.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

}  // namespace dlrun
