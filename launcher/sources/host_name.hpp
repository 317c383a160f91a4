#pragma once

#include <cstddef>
#include <string_view>

#include "base/result.hpp"

namespace dlrun {

inline constexpr std::size_t kMaxHostNameLength = 255;

// Names end up on the command lines of ssh and srun, and in ssh's ProxyCommand, which a shell reads. These pass only
// what neither can take for an option or for syntax: letters, digits, '_' and, past the first character, '.' and '-'.
// A host may also be an IPv6 address, without brackets.
Result<> check_host_name(std::string_view name);
Result<> check_user_name(std::string_view name);

// "fd00::1", or with a zone, "fe80::1%eth0".
bool is_ipv6_address(std::string_view text);

}  // namespace dlrun
