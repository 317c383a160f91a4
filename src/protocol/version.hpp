#pragma once

#include <string_view>

namespace dlrun {

inline constexpr std::string_view kRelease = DLRUN_VERSION;

// Agents work together only when this is equal.
inline constexpr int kProtocol = 17;

}  // namespace dlrun
