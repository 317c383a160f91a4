#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "base/result.hpp"

namespace dlrun {

// Little-endian, `width` bytes.
inline void append_integer(std::string& bytes, std::uint64_t value, std::size_t width) {
  for (std::size_t index = 0; index < width; ++index) bytes += static_cast<char>(value >> (8 * index));
}

inline std::uint64_t read_integer(std::string_view bytes) {
  std::uint64_t value = 0;
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) {
    value = (value << 8U) | static_cast<unsigned char>(*byte);
  }
  return value;
}

std::string to_hex(std::string_view bytes);

// Absent unless it is pairs of digits, in either case.
std::optional<std::string> from_hex(std::string_view hex);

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
