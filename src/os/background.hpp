#pragma once

// Blocking work, kept off the event loop. Each task has its own thread, not a place in a pool, so that one stalled
// file system or pager holds up nothing else. The threads are detached: a process that uses them ends with _exit.

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace dlrun {

// Background work that belongs to one object, and is cancelled with it.
class BackgroundTasks {
 public:
  // Runs `work` on a new thread, and then `on_done` on the loop, with its result. A thread cannot be interrupted, so
  // `work` must own all that it uses. `on_done` never leaves the loop's thread, and may use the owner.
  template <typename Work, typename OnDone>
  void run(Work work, OnDone on_done) {
    static_assert(!std::is_void_v<decltype(work())>, "`work` must give a result; return Done{} if it has none");
    const auto result = std::make_shared<std::optional<decltype(work())>>();
    start([result, task = std::move(work)]() mutable { result->emplace(task()); },
          [result, then = std::move(on_done)]() mutable { then(std::move(**result)); });
  }

  // No `on_done` of the work under way will be called.
  void cancel() { *this = {}; }

 private:
  using Pending = std::map<int, std::function<void()>>;

  void start(std::function<void()> work, std::function<void()> on_done);

  std::shared_ptr<Pending> pending_ = std::make_shared<Pending>();
  int count_ = 0;
};

// Runs `work` on a new thread, in a process that need not have a loop.
void run_detached(std::function<void()> work);

// Writes logs to blocking descriptors, in order, and marks gaps as log_gaps.hpp says. The caller keeps them open and
// limits the backlog.
class BackgroundWriter {
 public:
  struct Handlers {
    std::function<void()> on_progress;
    std::function<void(int error_number)> on_error;  // Those bytes are dropped.
  };

  explicit BackgroundWriter(Handlers handlers);
  ~BackgroundWriter();
  BackgroundWriter(const BackgroundWriter&) = delete;
  BackgroundWriter& operator=(const BackgroundWriter&) = delete;

  void write(int descriptor, std::string bytes);
  // At a log's end: marks a gap that no later bytes will.
  void finish(int descriptor);

  // In bytes; 0 only when all is done.
  std::size_t backlog() const;
  bool has_last_write_failed() const;

 private:
  struct State;

  void enqueue(int descriptor, std::string bytes);

  std::shared_ptr<State> state_;
};

}  // namespace dlrun
