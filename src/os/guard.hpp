#pragma once

// Two subreapers, so that the death of either leaves nothing behind. The guard is the process that a shell, sshd or
// Slurm started. It forks a ward in a new session, out of reach of signals to the guard's process group.
//
// If the ward dies, the guard adopts its descendants and kills them. If the guard dies, the ward sees its lifeline
// end, and must do the same.

#include <sys/types.h>

#include <functional>
#include <vector>

#include "os/descriptor.hpp"
#include "os/event_loop.hpp"
#include "os/signals.hpp"

namespace dlrun {

struct Pulse;

class Guard {
 public:
  // Forks. The ward runs `body`, and exits with 0 if that returns. Signals must be blocked, and no thread or loop may
  // exist.
  explicit Guard(const std::function<void(Descriptor lifeline)>& body);

  // Tells the ward of a signal.
  void forward(int signal);

  pid_t ward() const { return ward_; }

  // Waits for the ward to end, kills what it left, and returns its wait status. If `upstream` is not negative and
  // hangs up, the ward has a few seconds to leave, which a frozen one will not do. What the ward left has `respite` to
  // end by itself.
  int watch(const std::function<void(ReceivedSignal)>& on_signal, int upstream, Milliseconds respite = 0);

 private:
  int wait_for_ward(const std::function<void(ReceivedSignal)>& on_signal, int upstream) const;

  std::vector<pid_t> inherited_children_;
  Pulse* pulse_;
  Descriptor lifeline_;
  pid_t ward_ = 0;
};

// The ward's view of its guard and of its own signals.
class Ward {
 public:
  struct Handlers {
    std::function<void(int)> on_forwarded_signal;
    std::function<void(ReceivedSignal)> on_own_signal;
    std::function<void()> on_guard_gone;
  };

  Ward(Descriptor lifeline, Handlers handlers);

  // From now on, the guard kills a ward whose event loop stands still for this long while the guard itself runs.
  void have_guard_kill_if_frozen(Milliseconds limit);

 private:
  void read_lifeline();

  Handlers handlers_;
  Watch lifeline_;
  Watch signals_;
  Timer pulse_;
};

}  // namespace dlrun
