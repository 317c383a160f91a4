#pragma once

#include <fmt/core.h>

#include <string>

namespace dlrun {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format with its engine compiled once, in format.cpp. Distributions ship fmt only as a shared library, which
// compute nodes may lack, and its header-only mode costs seconds in every file.
template <typename... Arguments>
std::string format(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  // fmt 9 has only the conversion, and fmt 12 deprecates it.
  if constexpr (requires { pattern.get(); }) {
    return format_erased(pattern.get(), fmt::make_format_args(arguments...));
  } else {
    return format_erased(pattern, fmt::make_format_args(arguments...));
  }
}

}  // namespace dlrun
