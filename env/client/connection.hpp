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

// Carries the requests of docs/client-protocol.md, one at a time. Closing it aborts what it has begun.
class Connection {
 public:
  virtual ~Connection() = default;

  // Returns the fields after `ok`, of which there are at least `expected`.
  CallResult<Fields> call(const Fields& request, std::size_t expected, OnSignal on_signal);

  // False once a request has gone unanswered, and in a forked child.
  bool is_usable() const { return in_step_ && !is_inherited(); }
  bool is_inherited() const { return depth_ != fork_depth(); }

 private:
  virtual CallResult<Fields> exchange(const Fields& request, OnSignal on_signal) = 0;

  bool in_step_ = true;
  unsigned depth_ = fork_depth();
};

// Keeps connections between calls, so that a call costs one write and one read.
class ConnectionPool {
 public:
  explicit ConnectionPool(const Identity& identity) : identity_(identity) {}

  CallResult<std::unique_ptr<Connection>> borrow(OnSignal on_signal);

  // It must hold nothing. If it is not usable it is closed, which withdraws its request.
  void give_back(std::unique_ptr<Connection> connection);

 private:
  const Identity& identity_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace dlrun::client
