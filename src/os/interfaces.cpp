#include "os/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

std::string numeric(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

int prefix_length(const ifaddrs& entry) {
  if (entry.ifa_netmask == nullptr) return 0;
  if (entry.ifa_addr->sa_family == AF_INET) {
    return std::popcount(reinterpret_cast<const sockaddr_in*>(entry.ifa_netmask)->sin_addr.s_addr);
  }
  int length = 0;
  for (const auto byte : reinterpret_cast<const sockaddr_in6*>(entry.ifa_netmask)->sin6_addr.s6_addr) {
    length += std::popcount(byte);
  }
  return length;
}

bool has_address(const ifaddrs& entry) {
  return entry.ifa_addr != nullptr && (entry.ifa_addr->sa_family == AF_INET || entry.ifa_addr->sa_family == AF_INET6);
}

bool is_usable(const ifaddrs& entry) {
  constexpr unsigned kWorking = IFF_UP | IFF_RUNNING;
  if (!has_address(entry) || (entry.ifa_flags & kWorking) != kWorking) return false;
  return entry.ifa_addr->sa_family == AF_INET ||
         !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr)->sin6_addr);
}

std::vector<Interface> list_if(bool (*is_wanted)(const ifaddrs&)) {
  std::vector<Interface> interfaces;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (is_wanted(*entry)) interfaces.push_back({entry->ifa_name, numeric(entry->ifa_addr), prefix_length(*entry)});
  }
  freeifaddrs(first);
  return interfaces;
}

std::int64_t read_property(const std::string& name, std::string_view property) {
  const auto text = read_small_file(format("/sys/class/net/{}/{}", name.substr(0, name.find(':')), property));
  return parse_natural(trim(text.value_or(""))).value_or(0);
}

bool is_virtual(std::string_view name) {
  constexpr std::array kPrefixes = {"docker", "br-", "virbr", "veth",      "cni", "flannel", "cali", "lxc",
                                    "lxd",    "tun", "tap",   "tailscale", "wg",  "podman",  "zt",   "kube"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(), [&](const char* prefix) { return name.starts_with(prefix); });
}

bool is_hardware(const Interface& interface) { return !interface.is_loopback() && !is_virtual(interface.name); }

// Lower is better. A driver is asked only if its interface has a rival.
auto rank_of(const Interface& interface, const std::vector<Interface>& all) {
  constexpr int kInfiniBand = 32;  // ARPHRD_INFINIBAND
  const auto is_rival = [&](const Interface& other) { return is_hardware(other) && other.name != interface.name; };
  const bool asks = is_hardware(interface) && std::any_of(all.begin(), all.end(), is_rival);
  return std::tuple(interface.is_loopback(), !is_hardware(interface), interface.is_ipv6(),
                    !asks || read_property(interface.name, "type") != kInfiniBand,
                    asks ? -read_property(interface.name, "speed") : 0);
}

std::vector<std::string> resolve(const std::string& name, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  std::vector<std::string> addresses;
  if (getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(numeric(entry->ai_addr));
  }
  freeaddrinfo(first);
  return addresses;
}

}  // namespace

std::vector<Interface> list_unranked_interfaces() { return list_if(is_usable); }

std::vector<Interface> list_all_addresses() { return list_if(has_address); }

std::vector<Interface> list_interfaces() {
  const auto interfaces = list_unranked_interfaces();
  std::vector<std::pair<decltype(rank_of({}, {})), std::size_t>> order;
  order.reserve(interfaces.size());
  for (const auto& interface : interfaces) order.emplace_back(rank_of(interface, interfaces), order.size());
  std::sort(order.begin(), order.end());
  std::vector<Interface> ranked;
  ranked.reserve(order.size());
  for (const auto& [rank, index] : order) ranked.push_back(interfaces[index]);
  return ranked;
}

std::vector<std::string> resolve_host(const std::string& name) { return resolve(name, 0); }

std::string name_of_address(const std::string& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST};
  addrinfo* entry = nullptr;
  if (getaddrinfo(address.c_str(), nullptr, &hints, &entry) != 0) return {};
  std::array<char, NI_MAXHOST> name{};
  const int status = getnameinfo(entry->ai_addr, entry->ai_addrlen, name.data(), name.size(), nullptr, 0, NI_NAMEREQD);
  freeaddrinfo(entry);
  return status == 0 ? name.data() : "";
}

OwnNames::OwnNames() : interfaces_(list_unranked_interfaces()) {
  const std::string own = to_lower(own_host_name());
  short_name_ = own.substr(0, own.find('.'));
  names_ = {"localhost", own, short_name_};
  const std::string hosts_file = read_small_file("/etc/hosts").value_or("");
  for (const auto line : split(hosts_file, '\n')) {
    const auto words = split_words(line.substr(0, line.find('#')));
    if (words.empty() || !is_own_address(std::string(words[0]))) continue;
    for (const auto word : words) names_.push_back(to_lower(word));
  }
}

bool OwnNames::includes(const std::string& name) const {
  const std::string lower = to_lower(name);
  if (std::find(names_.begin(), names_.end(), lower) != names_.end()) return true;
  const bool similar =
      lower.starts_with(short_name_) && std::isalnum(static_cast<unsigned char>(lower[short_name_.size()])) == 0;
  const auto addresses = resolve(name, similar ? 0 : AI_NUMERICHOST);
  return !addresses.empty() && is_own_address(addresses[0]);
}

bool OwnNames::is_own_address(const std::string& address) const {
  return Interface{.address = address}.is_loopback() ||
         std::any_of(interfaces_.begin(), interfaces_.end(),
                     [&](const Interface& interface) { return interface.address == address; });
}

}  // namespace dlrun
