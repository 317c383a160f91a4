#include "base/hex.hpp"

#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kDigits = "0123456789abcdef";

}  // namespace

std::string to_hex(std::string_view bytes) {
  std::string hex;
  for (const unsigned char byte : bytes) hex.append({kDigits[byte >> 4U], kDigits[byte & 15U]});
  return hex;
}

std::optional<std::string> from_hex(std::string_view hex) {
  const std::string lower = to_lower(hex);
  if (lower.size() % 2 != 0 || lower.find_first_not_of(kDigits) != std::string::npos) return std::nullopt;
  std::string bytes;
  for (hex = lower; !hex.empty(); hex.remove_prefix(2))
    bytes += static_cast<char>(kDigits.find(hex[0]) << 4U | kDigits.find(hex[1]));
  return bytes;
}

}  // namespace dlrun
