#include "agent/serve/store/endpoints.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <algorithm>
#include <cstring>

namespace dlrun::store {
namespace {

constexpr std::array<std::uint8_t, 12> kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

std::uint16_t port_of(const sockaddr& address) {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  std::uint16_t port = 0;
  std::memcpy(&port, reinterpret_cast<const char*>(&address) + offsetof(sockaddr_in, sin_port), sizeof port);
  return port;
}

}  // namespace

std::optional<Address> Address::parse(const std::string& text) {
  Address address;
  const std::string mapped = text.find(':') == std::string::npos ? "::ffff:" + text : text;
  if (inet_pton(AF_INET6, mapped.c_str(), address.bytes.data()) != 1) return std::nullopt;
  return address;
}

Address Address::of(const sockaddr& address) {
  Address result;
  const char* const start = reinterpret_cast<const char*>(&address);
  if (address.sa_family == AF_INET6) {
    std::memcpy(result.bytes.data(), start + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr));
  } else {
    std::copy(kMappedPrefix.begin(), kMappedPrefix.end(), result.bytes.begin());
    std::memcpy(&result.bytes[kMappedPrefix.size()], start + offsetof(sockaddr_in, sin_addr), sizeof(in_addr));
  }
  return result;
}

bool Address::is_version4() const { return std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), bytes.begin()); }

bool Address::is_loopback() const {
  if (is_version4()) return bytes[kMappedPrefix.size()] == IN_LOOPBACKNET;
  return std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool version4 = is_version4();
  inet_ntop(version4 ? AF_INET : AF_INET6, &bytes[version4 ? kMappedPrefix.size() : 0], text.data(), text.size());
  return text.data();
}

Endpoints endpoints_of(int accepted_socket, const sockaddr& client) {
  sockaddr_storage storage{};
  auto& server = reinterpret_cast<sockaddr&>(storage);
  socklen_t size = sizeof storage;
  getsockname(accepted_socket, &server, &size);
  return {Address::of(client), Address::of(server), port_of(client), port_of(server)};
}

std::vector<Address> own_addresses() {
  std::vector<Address> addresses;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return addresses;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
      addresses.push_back(Address::of(*address));
    }
  }
  freeifaddrs(list);
  return addresses;
}

}  // namespace dlrun::store
