#include "base/signal_waves.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kWaveLength = 2 * kSecond;

}  // namespace

bool SignalEchoes::note(int signal, int source, Milliseconds now) {
  Wave& wave = waves_[signal];
  if (now >= wave.began + kWaveLength) wave = {};
  if (++wave.count_of_source[source] <= wave.height) return false;
  ++wave.height;
  wave.began = now;
  return true;
}

void SignalWaves::note(int signal, int source, Milliseconds now) {
  if (!echoes_.note(signal, source, now)) return;
  told_.erase(signal);
  due_.emplace(now + delay_, signal);
}

std::vector<int> SignalWaves::take_due(Milliseconds now) {
  std::vector<int> signals;
  while (!due_.empty() && due_.begin()->first <= now) signals.push_back(due_.extract(due_.begin()).mapped());
  return signals;
}

std::optional<Milliseconds> SignalWaves::deadline() const {
  return due_.empty() ? std::nullopt : std::optional(due_.begin()->first);
}

}  // namespace dlrun
