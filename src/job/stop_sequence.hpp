#pragma once

// How one node ends its processes: a signal, the grace period, SIGKILL, and a bounded wait. The grace period covers
// the ranks' descendants too, since a wrapper script often dies at once while the program under it saves its work.

#include <optional>

#include "base/time.hpp"

namespace dlrun {

class StopSequence {
 public:
  enum class Alive { kRanks, kLeftovers, kNothing };
  enum class Step { kWait, kSignalAll, kTerminateLeftovers, kKillAll, kGiveUp, kDone };

  explicit StopSequence(Milliseconds grace) : grace_(grace) {}

  // `signal` is that of a Stop message. Only SIGKILL can overtake an earlier request.
  void request(int signal, Milliseconds now);

  // Call after each request, whenever a process has been reaped, and at deadline().
  Step advance(Alive alive, Milliseconds now);

  std::optional<Milliseconds> deadline() const { return deadline_; }
  int signal() const { return signal_; }

 private:
  Milliseconds grace_;
  int signal_ = 0;
  bool requested_ = false;
  bool signalled_ = false;
  Milliseconds signal_time_ = 0;
  Milliseconds kill_time_ = 0;
  std::optional<Milliseconds> first_kill_;
  std::optional<Milliseconds> deadline_;
};

}  // namespace dlrun
