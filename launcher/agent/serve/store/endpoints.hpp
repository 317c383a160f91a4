#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dlrun::store {

// An IPv6 address, or an IPv4 one mapped into IPv6, so that it is the same whichever kind of socket saw it.
struct Address {
  std::array<std::uint8_t, 16> bytes{};

  static std::optional<Address> parse(const std::string& text);
  static Address of(const sockaddr& address);

  bool is_version4() const;
  bool is_loopback() const;
  std::string text() const;

  auto operator<=>(const Address&) const = default;
};

// What names a TCP connection. Ports are in network byte order.
struct Endpoints {
  Address client;
  Address server;
  std::uint16_t client_port = 0;
  std::uint16_t server_port = 0;
};

Endpoints endpoints_of(int accepted_socket, const sockaddr& client);

// Those of all this node's interfaces.
std::vector<Address> own_addresses();

}  // namespace dlrun::store
