#include "admission/owners.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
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

namespace {

// Asking by IPv4 also finds an IPv6 socket that has a mapped address.
void copy_address(const Address& address, void* target) {
  const std::size_t size = address.is_version4() ? sizeof(in_addr) : sizeof(in6_addr);
  std::memcpy(target, &address.bytes[address.bytes.size() - size], size);
}

bool is_shortage(int problem) {
  return problem == EMFILE || problem == ENFILE || problem == ENOMEM || problem == ENOBUFS;
}

}  // namespace

Owner Owners::find(const Endpoints& endpoints) {
  if (can_tell_ == false) return {Owner::Kind::kCannotTell};
  inet_diag_msg answer{};
  if (ask(endpoints, answer) != 0) {
    if (!can_tell_) can_tell_ = try_known_socket();
    return {can_tell_ == false ? Owner::Kind::kCannotTell : Owner::Kind::kNobody};
  }
  can_tell_ = true;
  // Without the connection, the kernel offers a listener on its port. A closed socket has no inode, and shows as
  // root's.
  if (answer.idiag_state == TCP_LISTEN || answer.idiag_inode == 0) return {Owner::Kind::kNobody};
  return {answer.idiag_uid == geteuid() ? Owner::Kind::kThisUser : Owner::Kind::kOtherUser, answer.idiag_uid,
          answer.idiag_inode};
}

// Returns 0 or an errno value.
int Owners::ask(const Endpoints& endpoints, inet_diag_msg& answer) {
  if (!netlink_)
    netlink_ = Descriptor(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  if (!netlink_) return errno;

  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{};
  question.header = {.nlmsg_len = sizeof question, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  question.body.sdiag_family = endpoints.client.is_version4() ? AF_INET : AF_INET6;
  question.body.sdiag_protocol = IPPROTO_TCP;
  question.body.idiag_states = ~0U;
  inet_diag_sockid& id = question.body.id;
  id.idiag_sport = endpoints.client_port;
  id.idiag_dport = endpoints.server_port;
  copy_address(endpoints.client, id.idiag_src);
  copy_address(endpoints.server, id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  // The kernel has answered by the time that send returns. What does not fit here is of no interest.
  struct {
    nlmsghdr header;
    union {
      inet_diag_msg socket;
      int negated_error;
    };
  } reply{};
  if (send(netlink_.get(), &question, sizeof question, 0) < 0 || recv(netlink_.get(), &reply, sizeof reply, 0) < 0) {
    const int problem = errno;
    netlink_.close();  // A late answer must not pass for the next one.
    return problem;
  }
  if (reply.header.nlmsg_type == NLMSG_ERROR && reply.negated_error != 0) return -reply.negated_error;
  if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return EPROTO;
  answer = reply.socket;
  return 0;
}

// A kernel without tcp_diag gives the same error as for an unknown socket. Absent when the trial proves nothing, since
// a passing shortage must not open the store to other users.
std::optional<bool> Owners::try_known_socket() {
  const Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const auto& address = reinterpret_cast<const sockaddr&>(loopback);
  if (!listener || bind(listener.get(), &address, sizeof loopback) != 0 || listen(listener.get(), 0) != 0) {
    return std::nullopt;
  }
  const Endpoints own = endpoints_of(listener.get(), address);
  inet_diag_msg answer{};
  const int problem = ask({own.server, own.server, own.server_port, 0}, answer);
  if (is_shortage(problem)) return std::nullopt;
  return problem == 0;
}

}  // namespace dlrun::store
