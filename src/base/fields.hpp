#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace dlrun {

// One frame of docs/client-protocol.md: a list of byte strings.
using Fields = std::vector<std::string>;

inline constexpr std::size_t kMaxPayloadSize = std::size_t{16} << 20U;
inline constexpr std::size_t kMaxFrameSize = std::size_t{17} << 20U;  // As encoded, with the count and the lengths.
inline constexpr std::size_t kMaxFieldCount = 4096;

// It checks no limit: the receiver does.
std::string encode_fields(const Fields& fields);

// Removes one whole frame from the front of `buffer`. While the frame is incomplete it copies nothing and gives no
// value. A frame past the limits is an error as soon as its lengths show it.
Result<std::optional<Fields>> take_fields(std::string& buffer);

// The inverse of encode_fields, with no limit on the count. Absent unless `bytes` is exactly one frame.
std::optional<Fields> decode_fields(std::string_view bytes);

}  // namespace dlrun
