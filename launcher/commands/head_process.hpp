#pragma once

#include "head/head.hpp"
#include "os/watchdog.hpp"
#include "terminal/front.hpp"
#include "terminal/terminal.hpp"

namespace dlrun {

// The process behind the front: a head and its terminal on one event loop. Each hands its messages straight to the
// other, so output is neither encoded nor copied on the way.
class HeadProcess final : private Front {
 public:
  HeadProcess(Head::Setup setup, FromFront front);

  Terminal& terminal() { return terminal_; }
  Head& head() { return head_; }

  // Returns the job's status. Leave with _exit, since a thread may still be blocked on a stalled reader.
  int run(Decider& decider);

 private:
  bool is_debugging() const override { return terminal_.is_debugging(); }
  bool has_input_left() const override { return terminal_.has_input_left(); }
  void release(FrontRelease release, std::function<void()> on_done) override;
  void complete_release();
  void on_forwarded_signal(int signal);

  Terminal terminal_;
  Head head_;
  WatchdogLink watchdog_;
  std::optional<FrontRelease> release_;  // While the terminal writes what it still has.
  std::function<void()> on_released_;
};

}  // namespace dlrun
