#pragma once

// The client runs in a process that may fork at any time, from any thread.

#include <mutex>
#include <string_view>

#include "base/time.hpp"
#include "os/descriptor.hpp"

namespace dlrun::client {

// How many forks lie between the process that loaded the client and this one. What was made under another number is
// inherited, and is not this process's to use.
unsigned fork_depth();

// Guards the client's shared state. fork takes it too, so a child never finds it locked. Never wait while holding it.
std::unique_lock<std::mutex> lock_process();

// A Unix stream socket that neither exec nor fork passes on: a copy in a child would hide the parent's death.
class PrivateSocket {
 public:
  PrivateSocket();
  PrivateSocket(const PrivateSocket&) = delete;
  PrivateSocket& operator=(const PrivateSocket&) = delete;
  ~PrivateSocket();

  // Negative in a forked child.
  int get() const { return depth_ == fork_depth() ? number_ : -1; }

 private:
  int number_ = -1;
  unsigned depth_ = fork_depth();
};

// A standalone program has no dlrun to speak for it, and some things must not pass in silence.
void warn(std::string_view text);

// A wait with a deadline, which another thread can end early. Unlike a wait on a condition variable it ends at a signal
// handler, and unlike poll only at one without SA_RESTART: just as a wait for the agent does.
class Wakeup {
 public:
  Wakeup();

  // From any thread. It replaces an earlier setting.
  void wake_after(Milliseconds delay) const;

  // False if a signal ended the wait.
  bool wait() const;

 private:
  Descriptor timer_;
};

}  // namespace dlrun::client
