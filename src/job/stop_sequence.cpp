#include "job/stop_sequence.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

namespace dlrun {
namespace {

// After a clean exit, helpers such as the tee of `> >(tee log)` get a moment to finish by themselves.
constexpr Milliseconds kLinger = 500;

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
  if (signal == SIGKILL) kill_time_ = std::min(kill_time_, now);
}

StopSequence::Step StopSequence::advance(Alive alive, Milliseconds now) {
  deadline_.reset();
  if (!requested_) return Step::kWait;
  if (alive == Alive::kNothing) return Step::kDone;
  if (now >= kill_time_) {
    first_kill_ = first_kill_.value_or(now);
    if (now >= *first_kill_ + kReapLimit) return Step::kGiveUp;
    deadline_ = now + kRescan;
    return Step::kKillAll;
  }
  if (now < signal_time_) {
    deadline_ = signal_time_;
    return Step::kWait;
  }
  deadline_ = alive == Alive::kRanks ? kill_time_ : std::min(kill_time_, now + kRescan);
  if (!std::exchange(signalled_, true)) return Step::kSignalAll;
  return alive == Alive::kRanks ? Step::kWait : Step::kTerminateLeftovers;
}

}  // namespace dlrun
