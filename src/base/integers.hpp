#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

}  // namespace dlrun
