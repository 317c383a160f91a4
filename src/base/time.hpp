#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dlrun {

// A span, or a reading of the monotonic clock. A plain integer, since <chrono> is the dearest header in C++20.
using Milliseconds = std::int64_t;

inline constexpr Milliseconds kSecond = 1000;
inline constexpr Milliseconds kMinute = 60 * kSecond;
inline constexpr Milliseconds kHour = 60 * kMinute;

// Reads "500ms", "30", "1.5s", "5m", "2h".
std::optional<Milliseconds> parse_duration(std::string_view text);

// The shortest exact form that parse_duration reads.
std::string describe_duration(Milliseconds span);

// The sooner of two deadlines, either of which may be absent.
std::optional<Milliseconds> sooner(std::optional<Milliseconds> left, std::optional<Milliseconds> right);

}  // namespace dlrun
