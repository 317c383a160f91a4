#pragma once

// Threads and waits that are safe inside a user's program.

#include <cstddef>
#include <functional>
#include <thread>

#include "base/time.hpp"

namespace dlrun {

// The thread has every signal blocked. It is not joinable if it could not be started.
std::thread start_quiet_thread(std::function<void()> work);

// Calls `work` with 0 to `count` - 1 on at most `width` threads, this one among them. `work` must not throw.
void run_in_parallel(std::size_t count, std::size_t width, const std::function<void(std::size_t)>& work);

// Paces a loop that looks for something: quickly at first, then some times a second.
class Backoff {
 public:
  explicit Backoff(Milliseconds limit);

  // Sleeps a little. False, at once, when the time is up.
  bool wait();

 private:
  Milliseconds deadline_;
  Milliseconds pause_ = 1;
};

}  // namespace dlrun
