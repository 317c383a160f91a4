#include "plan/network.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

// 4 or 16 bytes; none if `address` is not numeric.
std::vector<unsigned char> address_bytes(const std::string& address) {
  std::array<unsigned char, 16> bytes{};
  if (inet_pton(AF_INET, address.c_str(), bytes.data()) == 1) return {bytes.begin(), bytes.begin() + 4};
  if (inet_pton(AF_INET6, address.c_str(), bytes.data()) == 1) return {bytes.begin(), bytes.end()};
  return {};
}

}  // namespace

bool Interface::is_neighbour(const std::string& other) const {
  const auto own = address_bytes(address);
  const auto theirs = address_bytes(other);
  if (own.empty() || own.size() != theirs.size()) return false;
  for (int bit = 0; bit < prefix_length; ++bit) {
    if (((own.at(bit / 8) ^ theirs.at(bit / 8)) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::string Interface::subnet_key() const {
  const auto bytes = address_bytes(address);
  std::string key = is_ipv6() ? "6" : "4";
  for (int bit = 0; bit < std::min(prefix_length, 8 * static_cast<int>(bytes.size())); ++bit)
    key += (bytes[bit / 8] & (0x80 >> (bit % 8))) != 0 ? '1' : '0';
  return key;
}

bool Reachability::reaches(const std::string& address) const { return std::ranges::count(reached, address) > 0; }

std::optional<InterfaceFilter> InterfaceFilter::parse(std::string_view text) {
  InterfaceFilter filter;
  filter.text_ = text;
  for (const auto item : split(text, ',')) {
    const auto parts = split(trim(item), '/');
    const std::string first(parts[0]);
    const int bits = 8 * static_cast<int>(address_bytes(first).size());
    const auto prefix_length = parts.size() == 1 ? bits : parse_in_range(parts[1], 0, bits);
    if (bits > 0 && prefix_length && parts.size() <= 2) {
      filter.patterns_.push_back({.address = first, .prefix_length = *prefix_length});
    } else if (parts.size() == 1 && !first.empty()) {
      filter.patterns_.push_back({.name = first});
    } else {
      return std::nullopt;
    }
  }
  return filter;
}

bool InterfaceFilter::admits(const Interface& interface) const {
  return empty() || std::any_of(patterns_.begin(), patterns_.end(), [&](const Interface& pattern) {
           return pattern.name == interface.name || pattern.is_neighbour(interface.address);
         });
}

std::string describe(const std::vector<Interface>& interfaces) {
  std::vector<std::string> items;
  items.reserve(interfaces.size());
  for (const auto& interface : interfaces) items.push_back(format("{} ({})", interface.name, interface.address));
  return join_briefly(items);
}

}  // namespace dlrun
