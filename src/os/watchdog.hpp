#pragma once

// Two subreapers, so that the death of either leaves nothing behind. The watchdog is the process that a shell, sshd or
// Slurm started. It forks a child in a new session, out of reach of signals to the watchdog's process group.
//
// If the child dies, the watchdog adopts its descendants and kills them. If the watchdog dies, the child sees its
// lifeline end, and must do the same, unless it has released its watchdog.

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "os/event_loop.hpp"
#include "os/signals.hpp"

namespace dlrun {

struct Pulse;

class Watchdog {
 public:
  // Forks. The child runs `body`, and exits with 0 if that returns. Signals must be blocked, and no thread or loop may
  // exist.
  explicit Watchdog(const std::function<void(Descriptor lifeline)>& body);

  // Tells the child of a signal.
  void forward(int signal);

  pid_t child() const { return child_; }

  // Waits for the child to end, kills what it left, and returns its wait status. If `upstream` is not negative and
  // hangs up, the child has a few seconds to leave, which a frozen one will not do. What the child left has `respite`
  // to end by itself.
  int watch(const std::function<void(ReceivedSignal)>& on_signal, int upstream, Milliseconds respite = 0);

  // If the child has released this watchdog, `watch` has returned 0 and killed nothing.
  const std::optional<std::string>& release_note() const { return release_note_; }

 private:
  int wait_for_child(const std::function<void(ReceivedSignal)>& on_signal, int upstream);
  bool read_release_note();

  std::vector<pid_t> inherited_children_;
  Pulse* pulse_;
  Descriptor lifeline_;
  pid_t child_ = 0;
  bool is_child_stuck_ = false;
  std::optional<std::string> release_note_;
};

// Ends the child. A thread that is stuck on a file system can keep a process from dying, and the watchdog then goes on
// without it.
[[noreturn]] void exit_promptly(int status);

// The child's view of its watchdog and of its own signals.
class WatchdogLink {
 public:
  struct Handlers {
    std::function<void(int)> on_forwarded_signal;
    std::function<void(ReceivedSignal)> on_own_signal;
    std::function<void()> on_watchdog_gone;
  };

  WatchdogLink(Descriptor lifeline, Handlers handlers);

  // From now on, the watchdog kills a child whose event loop stands still for this long while the watchdog itself runs.
  void have_watchdog_kill_if_frozen(Milliseconds limit);
  void have_watchdog_ignore_upstream();
  // In the end, it waits for this other child of its own, in place of killing it.
  void have_watchdog_await(pid_t pid);

  // The watchdog stops watching, and gets this note, which is short and not empty. Nothing more is heard of it.
  void release_watchdog(std::string_view note);

 private:
  void read_lifeline();

  Handlers handlers_;
  Watch lifeline_;
  Watch signals_;
  Timer pulse_;
};

}  // namespace dlrun
