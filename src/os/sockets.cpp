#include "os/sockets.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/text.hpp"

namespace dlrun {
namespace {

union SocketAddress {
  sockaddr_in6 version6;
  sockaddr_in version4;
  sockaddr any;

  bool is_version6() const { return any.sa_family == AF_INET6; }
  socklen_t size() const { return is_version6() ? sizeof version6 : sizeof version4; }
};

std::optional<SocketAddress> parse_address(const std::string& text, int port) {
  SocketAddress address{};
  if (inet_pton(AF_INET, text.c_str(), &address.version4.sin_addr) == 1) {
    address.version4.sin_family = AF_INET;
    address.version4.sin_port = htons(port);
  } else if (inet_pton(AF_INET6, text.c_str(), &address.version6.sin6_addr) == 1) {
    address.version6.sin6_family = AF_INET6;
    address.version6.sin6_port = htons(port);
  } else {
    return std::nullopt;
  }
  return address;
}

SocketAddress own_address(int socket) {
  SocketAddress address{};
  socklen_t size = sizeof address;
  getsockname(socket, &address.any, &size);
  return address;
}

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

Descriptor open_socket(const SocketAddress& address) {
  return Descriptor(socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// Takes the first address that the machine supports; one without IPv6 refuses "::".
BoundSocket bind_free_port(std::initializer_list<const char*> addresses) {
  for (const char* text : addresses) {
    const SocketAddress address = parse_address(text, 0).value();
    Descriptor socket = open_socket(address);
    if (address.is_version6()) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (!socket || bind(socket.get(), &address.any, address.size()) != 0) continue;
    const SocketAddress bound = own_address(socket.get());
    return {std::move(socket), ntohs(bound.is_version6() ? bound.version6.sin6_port : bound.version4.sin_port)};
  }
  must(-1, "get a free TCP port");
  return {};
}

std::optional<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer) : std::nullopt;
}

// `attach` is bind or connect. Empty if that fails.
Descriptor open_abstract_socket(const std::string& name, int type, int (*attach)(int, const sockaddr*, socklen_t)) {
  Descriptor opened(must(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket"));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t size =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return attach(opened.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0 ? std::move(opened)
                                                                                      : Descriptor();
}

Descriptor bind_abstract_address(const std::string& name, int type) {
  Descriptor bound = open_abstract_socket(name, type, bind);
  must(bound.get(), "bind a socket");
  return bound;
}

// One byte that carries descriptors, as many as Linux takes at once.
struct DescriptorMessage {
  static constexpr std::size_t kMost = 253;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMost * sizeof(int))> control{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

BoundSocket listen_on_free_port(Reach reach) {
  BoundSocket bound = reach == Reach::kLoopback ? bind_free_port({"127.0.0.1"}) : bind_free_port({"::", "0.0.0.0"});
  must(listen(bound.socket.get(), SOMAXCONN), "listen on a TCP port");
  return bound;
}

Result<Descriptor> listen_on_port(int port) {
  int problem = 0;
  for (const char* text : {"::", "0.0.0.0"}) {
    const SocketAddress address = parse_address(text, port).value();
    Descriptor socket = open_socket(address);
    if (address.is_version6()) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);  // The last job's connections may linger.
    if (socket && bind(socket.get(), &address.any, address.size()) == 0 && listen(socket.get(), SOMAXCONN) == 0)
      return socket;
    problem = errno;
    if (problem == EADDRINUSE) break;
  }
  return Error{error_text(problem)};
}

BoundSocket reserve_port() {
  BoundSocket bound = bind_free_port({"::", "0.0.0.0"});
  set_option(bound.socket, SOL_SOCKET, SO_REUSEADDR, 1);  // Only now, so that the port is one that nobody else holds.
  return bound;
}

Descriptor accept_connection(int listener) {
  Descriptor socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (socket) set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Descriptor listen_on_abstract_address(const std::string& name) {
  Descriptor listener = bind_abstract_address(name, SOCK_STREAM);
  must(listen(listener.get(), SOMAXCONN), "listen on a socket");
  return listener;
}

Descriptor try_abstract_address(const std::string& name) { return open_abstract_socket(name, SOCK_STREAM, bind); }

Descriptor lock_abstract_address(const std::string& name) {
  constexpr int kMostTries = 500;
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (Descriptor lock = try_abstract_address(name)) return lock;
    poll(nullptr, 0, 2);
  }
  return {};
}

Descriptor call_own_user(const std::string& name) {
  Descriptor connection = open_abstract_socket(name, SOCK_STREAM, connect);
  const auto peer = connection ? peer_of(connection.get()) : std::nullopt;
  return peer && peer->uid == geteuid() ? std::move(connection) : Descriptor();
}

// Each connection is listed under its listener's name too.
std::set<std::string> list_abstract_addresses(const std::string& prefix) {
  const std::string table = read_small_file("/proc/net/unix").value_or("");
  std::set<std::string> names;
  for (const auto word : split_words(table)) {
    if (word.starts_with('@') && word.substr(1).starts_with(prefix)) names.emplace(word.substr(1));
  }
  return names;
}

int send_descriptors(int socket, const std::vector<int>& descriptors) {
  if (descriptors.size() > DescriptorMessage::kMost) return EINVAL;
  const std::size_t size = descriptors.size() * sizeof(int);
  DescriptorMessage message;
  message.header.msg_controllen = CMSG_SPACE(size);
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(size);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), descriptors.data(), size);
  return sendmsg(socket, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 ? 0 : errno;
}

std::vector<Descriptor> receive_descriptors(int socket) {
  pollfd readable{socket, POLLIN, 0};
  poll(&readable, 1, -1);
  DescriptorMessage message;
  if (recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC) != 1) return {};
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
  std::vector<int> numbers((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
  return {numbers.begin(), numbers.end()};
}

Descriptor accept_own_user(int listener) {
  Descriptor caller(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  const auto peer = caller ? peer_of(caller.get()) : std::nullopt;
  return peer && (peer->uid == geteuid() || peer->uid == 0) ? std::move(caller) : Descriptor();
}

pid_t process_at_other_end(int socket) { return peer_of(socket).value_or(ucred{}).pid; }

Descriptor bind_abstract_datagrams(const std::string& name) {
  Descriptor bound = bind_abstract_address(name, SOCK_DGRAM);
  set_option(bound, SOL_SOCKET, SO_PASSCRED, 1);
  return bound;
}

// There is room for the credentials alone, so the kernel closes any descriptor that was sent along.
std::optional<std::size_t> receive_from_own_user(int socket, char* buffer, std::size_t size) {
  iovec data{buffer, size};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const ssize_t count = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (count < 0) return std::nullopt;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS || (message.msg_flags & MSG_TRUNC) != 0) return 0;
  ucred sender{};
  std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
  return sender.uid == getuid() || sender.uid == 0 ? count : 0;
}

Result<Descriptor> start_connection(const std::string& address, int port) {
  const auto target = parse_address(address, port);
  if (!target) return Error{"not a numeric address"};
  Descriptor socket = open_socket(*target);
  if (!socket || (connect(socket.get(), &target->any, target->size()) != 0 && errno != EINPROGRESS)) {
    return Error{error_text(errno)};
  }
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

std::string local_address(int socket) {
  const SocketAddress address = own_address(socket);
  const void* bytes = &address.version4.sin_addr;
  if (address.is_version6()) bytes = &address.version6.sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(address.any.sa_family, bytes, text.data(), text.size());
  return text.data();
}

}  // namespace dlrun
