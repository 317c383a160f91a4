#include "node/stop_sequence.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

namespace dlrun {
namespace {

// Slurm's own SIGTERM may be on its way, and no rank should get two.
constexpr Milliseconds kLinger = 500;

// PyTorch's manager of shared memory removes its files 2 s after its last client has gone.
constexpr Milliseconds kTimeToTidy = 3 * kSecond;
constexpr Milliseconds kLeastGrace = kSecond;

// Descendants can fork while they are being listed, and their deaths are not reported to the agent.
constexpr Milliseconds kRescan = 100;

// A process that outlives SIGKILL for this long is stuck in the kernel. Unpinning a large job's memory takes seconds.
constexpr Milliseconds kReapLimit = 30 * kSecond;

}  // namespace

void StopSequence::request(int signal, Milliseconds now) {
  if (!std::exchange(requested_, true)) {
    signal_ = signal == 0 ? SIGTERM : signal;
    signal_time_ = signal == 0 ? now + kLinger : now;
    kill_time_ = signal_time_ + grace_;
  }
  is_forced_ |= signal == SIGKILL;
}

StopSequence::Step StopSequence::advance(Alive alive, Milliseconds now) {
  deadline_.reset();
  if (!requested_) return Step::kWait;
  if (alive == Alive::kNothing) return Step::kDone;
  if (alive == Alive::kDetached) sessions_ended_ = sessions_ended_.value_or(now);
  const Milliseconds tidied = sessions_ended_.value_or(kill_time_) + kTimeToTidy;
  deadline_ = now + kRescan;
  if (is_forced_ || now >= std::max(kill_time_, tidied + kLeastGrace)) {
    first_kill_ = first_kill_.value_or(now);
    if (now < *first_kill_ + kReapLimit) return Step::kKillAll;
    deadline_.reset();
    return Step::kGiveUp;
  }
  if (alive == Alive::kDetached) {
    if (now >= tidied) return Step::kTerminateDetached;
    deadline_ = tidied;
    return Step::kWait;
  }
  if (now >= kill_time_) return Step::kKillSessions;
  if (now < signal_time_) {
    deadline_ = signal_time_;
    return Step::kWait;
  }
  deadline_ = alive == Alive::kRanks ? kill_time_ : std::min(kill_time_, now + kRescan);
  if (!std::exchange(signalled_, true)) return Step::kSignalSessions;
  return alive == Alive::kRanks ? Step::kWait : Step::kTerminateLeftovers;
}

}  // namespace dlrun
