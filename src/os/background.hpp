#pragma once

// Blocking work, kept off the event loop. Each task has its own thread, not a place in a pool, so that one stalled
// file system or pager holds up nothing else. The threads are detached: a process that uses them ends with _exit.

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

namespace dlrun {

// Runs `work` on a new thread, then the function that it returns on the loop.
void run_in_background(std::function<std::function<void()>()> work);

// Runs `work` on a new thread, in a process that need not have a loop.
void run_detached(std::function<void()> work);

// Writes to blocking descriptors, in order. The caller keeps them open and limits the backlog.
class BackgroundWriter {
 public:
  struct Handlers {
    std::function<void()> on_progress;
    std::function<void(int descriptor, int error_number)> on_error;  // Those bytes are dropped.
  };

  explicit BackgroundWriter(Handlers handlers);
  ~BackgroundWriter();
  BackgroundWriter(const BackgroundWriter&) = delete;
  BackgroundWriter& operator=(const BackgroundWriter&) = delete;

  void write(int descriptor, std::string bytes);
  std::size_t backlog() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace dlrun
