#pragma once

#include <functional>
#include <map>
#include <set>

#include "workers/workers.hpp"

namespace dlrun {

// Sends SIGUSR1 and SIGUSR2 to each rank's outermost processes that expect them, which may lie below a wrapper script.
// They would kill any other.
class UserSignals {
 public:
  // `on_unheard` is called when a rank has no such process and does not ignore the signal.
  UserSignals(const Workers& workers, std::function<void(int signal)> on_unheard);

  void pass(int signal);

 private:
  struct Delivery {
    std::set<pid_t> ranks;
    int tries = 0;
  };

  void deliver();

  const Workers& workers_;
  std::function<void(int)> on_unheard_;
  std::map<int, Delivery> deliveries_;  // By signal.
  Timer retry_;
};

}  // namespace dlrun
