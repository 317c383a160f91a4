#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace dlrun {

std::string to_hex(std::string_view bytes);

// Absent for anything that to_hex does not give.
std::optional<std::string> from_hex(std::string_view hex);

}  // namespace dlrun
