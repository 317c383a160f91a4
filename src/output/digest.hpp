#pragma once

// BLAKE2b-256 in hex, as `b2sum -l 256` prints it, and random names.

#include <cstdint>
#include <string>
#include <string_view>

namespace dlrun {

std::string digest_of(std::string_view bytes);

// Reads the whole file, and gives its digest and its size. Returns 0 or an errno value.
int digest_file(const std::string& path, std::string& digest, std::int64_t& size);

// These differ in a forked child too.
std::uint32_t random_token();
std::string random_name();

}  // namespace dlrun
