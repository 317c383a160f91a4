#pragma once

// The process's one event loop, as handles that close themselves. A callback may destroy its own handle. The loop
// comes into being with the first handle, and a process must not fork without exec after that.

#include <functional>
#include <memory>

#include "base/time.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

void run_event_loop();
void stop_event_loop();

struct LoopHandle;
struct CloseLoopHandle {
  void operator()(LoopHandle* handle) const;
};

// Owns a pipe or socket, makes it non-blocking, and calls back when it is ready or broken.
class Watch {
 public:
  struct Interest {
    bool read = false;
    bool write = false;
  };

  Watch() = default;
  Watch(Descriptor descriptor, std::function<void()> on_ready);

  explicit operator bool() const { return handle_ != nullptr; }
  int descriptor() const;
  void want(Interest interest);

 private:
  std::unique_ptr<LoopHandle, CloseLoopHandle> handle_;
};

// Calls back once, from the loop, for each start that was not overtaken.
class Timer {
 public:
  explicit Timer(std::function<void()> on_time);

  void start(Milliseconds delay);
  void stop();
  bool is_running() const;

  // Starts it for a reading of monotonic_now(), or stops it.
  void set(std::optional<Milliseconds> deadline);

 private:
  std::unique_ptr<LoopHandle, CloseLoopHandle> handle_;
};

// Returns a function that any thread may call to have work done on the loop. Call this from the loop's thread.
std::function<void(std::function<void()>)> loop_mailbox();

}  // namespace dlrun
