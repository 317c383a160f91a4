#pragma once

#include <cstdint>
#include <optional>

#include "agent/serve/store/endpoints.hpp"
#include "os/descriptor.hpp"

struct inet_diag_msg;

namespace dlrun::store {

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
