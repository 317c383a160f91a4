#include "client/connection.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstddef>

#include "base/format.hpp"
#include "base/text.hpp"
#include "client/standalone.hpp"

namespace dlrun::client {
namespace {

constexpr std::size_t kMostIdle = 8;

Failure lost(std::string_view why) {
  return {DLRUN_ERROR_DISCONNECTED, format("lost the connection to dlrun's agent: {}", why)};
}

Failure unreachable(std::string_view address, std::string_view why) {
  return {DLRUN_ERROR_DISCONNECTED,
          format("cannot reach dlrun's agent at {}: {}\n"
                 "hint: has the job ended, or is this another node or container? Unset DLRUN_SOCKET to work alone",
                 quote(address), why)};
}

CallResult<Fields> interpret(Fields reply, std::size_t expected) {
  if (reply.size() > expected && reply[0] == "ok") {
    reply.erase(reply.begin());
    return reply;
  }
  if (reply.size() < 4 || reply[0] != "error") return lost("its reply makes no sense");
  return Failure{status_of_error_code(reply[1]), std::move(reply[2]), parse_in_range(reply[3], 1, INT_MAX).value_or(1)};
}

class AgentConnection final : public Connection {
 public:
  CallResult<> open(const Identity& identity, OnSignal on_signal);

 private:
  CallResult<Fields> exchange(const Fields& request, OnSignal on_signal) override;
  CallResult<> send_all(std::string_view bytes, OnSignal on_signal);
  CallResult<Fields> receive(OnSignal on_signal);

  PrivateSocket socket_;
};

CallResult<> AgentConnection::open(const Identity& identity, OnSignal on_signal) {
  const std::string& name = *identity.socket;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() > sizeof address.sun_path) return unreachable(name, error_text(ENAMETOOLONG));
  name.copy(address.sun_path, name.size());
  if (name.starts_with('@')) address.sun_path[0] = '\0';
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  while (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) {
    if (errno != EINTR) return unreachable(name, error_text(errno));
    if (on_signal == OnSignal::kGiveUp) return interrupted();
  }

  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    return unreachable(name, error_text(errno));
  if (peer.uid != geteuid() && peer.uid != 0) return unreachable(name, format("it belongs to user {}", peer.uid));

  const auto welcome = call(
      {"hello", "1", identity.job_id, std::to_string(identity.attempt), std::to_string(identity.rank)}, 0, on_signal);
  if (!welcome) return welcome.error();
  return Done{};
}

CallResult<Fields> AgentConnection::exchange(const Fields& request, OnSignal on_signal) {
  const std::string frame = encode_fields(request);
  if (request.size() > kMaxFieldCount || frame.size() > kMaxFrameSize) {
    return Failure{DLRUN_ERROR_USAGE, "the request is too large: its names are too long, or its metrics too many"};
  }
  if (const auto sent = send_all(frame, on_signal); !sent) return sent.error();
  return receive(on_signal);
}

CallResult<> AgentConnection::send_all(std::string_view bytes, OnSignal on_signal) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return lost(error_text(errno));
    if (count < 0 && on_signal == OnSignal::kGiveUp) return interrupted();
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return Done{};
}

// It blocks in recv and not in poll, which would end at every handler, even one with SA_RESTART.
CallResult<Fields> AgentConnection::receive(OnSignal on_signal) {
  std::string received;
  std::array<char, 16384> chunk;
  while (true) {
    const ssize_t count = recv(socket_.get(), chunk.data(), chunk.size(), 0);
    if (count == 0) return lost("it has closed it");
    if (count < 0 && errno != EINTR) return lost(error_text(errno));
    if (count < 0 && on_signal == OnSignal::kGiveUp) return interrupted();
    if (count < 0) continue;
    received.append(chunk.data(), static_cast<std::size_t>(count));
    auto frame = take_fields(received);
    if (!frame) return lost(frame.error().message);
    if (*frame) return std::move(**frame);
  }
}

}  // namespace

CallResult<Fields> Connection::call(const Fields& request, std::size_t expected, OnSignal on_signal) {
  in_step_ = false;
  auto reply = exchange(request, on_signal);
  if (!reply) return reply;
  auto fields = interpret(std::move(*reply), expected);
  in_step_ = fields || fields.error().status != DLRUN_ERROR_DISCONNECTED;
  return fields;
}

CallResult<std::unique_ptr<Connection>> ConnectionPool::borrow(OnSignal on_signal) {
  for (const auto lock = lock_process(); !idle_.empty();) {
    auto connection = std::move(idle_.back());
    idle_.pop_back();
    // One that is not usable here was inherited: it is closed already, and takes no lock as it goes.
    if (connection->is_usable()) return connection;
  }
  if (!identity_.socket) return connect_standalone(identity_);
  auto connection = std::make_unique<AgentConnection>();
  if (const auto opened = connection->open(identity_, on_signal); !opened) return opened.error();
  return std::unique_ptr<Connection>(std::move(connection));
}

void ConnectionPool::give_back(std::unique_ptr<Connection> connection) {
  if (!connection->is_usable()) return;
  const auto lock = lock_process();
  if (idle_.size() < kMostIdle) idle_.push_back(std::move(connection));
}

}  // namespace dlrun::client
