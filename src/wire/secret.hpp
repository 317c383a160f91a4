#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace dlrun {

using Secret = std::array<unsigned char, 32>;

Secret make_secret();

// A hash of the text.
Secret derive_secret(std::string_view text);

// 63 random bits.
std::uint64_t random_id();

// What a new agent reads on stdin, the one channel that other users cannot see.
struct Bootstrap {
  static constexpr std::size_t kEncodedSize = 2 * sizeof(Secret) + 18;

  Secret secret{};
  Milliseconds patience = 0;  // How long to wait for a parent.
};

std::string encode_bootstrap(const Bootstrap& bootstrap);
std::optional<Bootstrap> decode_bootstrap(std::string_view text);

}  // namespace dlrun
