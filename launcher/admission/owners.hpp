struct inet_diag_msg;

#pragma once

#include <sys/socket.h>
#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "os/descriptor.hpp"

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

// Who holds the client's end of a connection.
struct Owner {
  enum class Kind : std::uint32_t {
    kThisUser,
    kOtherUser,
    kNobody,      // No process in this network namespace: it has hung up, or is behind address translation.
    kCannotTell,  // This kernel answers no such question.
  };

  Kind kind = Kind::kNobody;
  std::uint32_t user = 0;
  std::uint32_t inode = 0;
};

// Asks this node's kernel, through sock_diag(7). It looks up one socket and lists none, which takes microseconds.
class Owners {
 public:
  Owner find(const Endpoints& endpoints);

 private:
  int ask(const Endpoints& endpoints, inet_diag_msg& answer);
  std::optional<bool> try_known_socket();

  Descriptor netlink_;
  std::optional<bool> can_tell_;
};

}  // namespace dlrun::store
