#pragma once

#include "base/time.hpp"
#include "os/descriptor.hpp"

namespace dlrun::client {

// A wait with a deadline, which another thread can end early. Unlike a wait on a condition variable it ends at a signal
// handler, and unlike poll only at one without SA_RESTART: just as a wait for the agent does.
class Alarm {
 public:
  Alarm();

  // From any thread. It replaces an earlier setting.
  void ring_after(Milliseconds delay) const;

  // False if a signal ended the wait.
  bool wait() const;

 private:
  Descriptor timer_;
};

}  // namespace dlrun::client
