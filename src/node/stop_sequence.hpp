#pragma once

// How one node ends its processes: a signal, the grace period, SIGKILL, and a bounded wait. The grace period covers
// the ranks' descendants too, since a wrapper script often dies at once while the program under it saves its work.
//
// A process that has left its rank's session, as wandb's service and PyTorch's manager of shared memory do, is
// *detached*. The rank may need it to the last, and it tidies up once the rank has gone. So it is left alone until
// then and for a while after, even beyond the grace period.

#include <optional>

#include "base/time.hpp"

namespace dlrun {

class StopSequence {
 public:
  enum class Alive { kRanks, kLeftovers, kDetached, kNothing };  // The first that applies.
  enum class Step {
    kWait,
    kSignalSessions,
    kTerminateLeftovers,
    kKillSessions,
    kTerminateDetached,
    kKillAll,
    kGiveUp,
    kDone,
  };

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
  bool is_forced_ = false;
  Milliseconds signal_time_ = 0;
  Milliseconds kill_time_ = 0;
  std::optional<Milliseconds> sessions_ended_;
  std::optional<Milliseconds> first_kill_;
  std::optional<Milliseconds> deadline_;
};

}  // namespace dlrun
