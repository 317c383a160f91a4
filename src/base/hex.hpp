#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace dlrun {

std::string to_hex(std::string_view bytes);

// Absent unless it is pairs of digits, in either case.
std::optional<std::string> from_hex(std::string_view hex);

}  // namespace dlrun
