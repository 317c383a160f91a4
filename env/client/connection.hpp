#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "client/failure.hpp"
#include "client/identity.hpp"
#include "client/process.hpp"

namespace dlrun::client {

// What a signal handler without SA_RESTART does to a call. Only waits give up: a SIGTERM must not fail the very
// question whether the job is stopping.
enum class OnSignal { kGiveUp, kCarryOn };

// One connection to the agent, as docs/client-protocol.md describes it.
class Connection {
 public:
  Outcome<> open(const Identity& identity, OnSignal on_signal);

  // Returns the fields after `ok`, of which there are at least `expected`.
  Outcome<Fields> call(const Fields& request, std::size_t expected, OnSignal on_signal);

  // False once a request has gone unanswered, and in a forked child.
  bool is_usable() const { return in_step_ && socket_.get() >= 0; }

 private:
  Outcome<> send_all(std::string_view bytes, OnSignal on_signal);
  Outcome<Fields> receive(OnSignal on_signal);

  PrivateSocket socket_;
  bool in_step_ = true;
};

// Keeps connections between calls, so that a call costs one write and one read.
class ConnectionPool {
 public:
  explicit ConnectionPool(const Identity& identity) : identity_(identity) {}

  Outcome<std::unique_ptr<Connection>> borrow(OnSignal on_signal);

  // It must hold nothing. If it is not usable it is closed, which withdraws its request.
  void give_back(std::unique_ptr<Connection> connection);

 private:
  const Identity& identity_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace dlrun::client
