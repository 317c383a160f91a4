#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "cli/request.hpp"

namespace dlrun {

struct Flag {
  std::string_view short_name;  // "-N"; may be empty.
  std::string_view long_name;   // "--nodes"; may be empty.
  std::string_view value;       // Its value's name in the help; empty for a switch.
  std::string_view help;

  // Returns what it expected instead of `value`, or nothing.
  std::string (*apply)(Request& request, const std::string& value);
};

std::span<const Flag> all_flags();

std::string help_text();

}  // namespace dlrun
