#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/time.hpp"

namespace dlrun {

// One `scancel --signal` or `pkill` reaches many of dlrun's processes, and the ranks should get it once. Signals that
// come close together are a wave, which counts as often as its most signalled source was.
class SignalEchoes {
 public:
  // False if it only repeats what another source has had.
  bool note(int signal, int source, Milliseconds now);

 private:
  struct Wave {
    Milliseconds began = 0;
    int height = 0;
    std::map<int, int> count_of_source;
  };

  std::map<int, Wave> waves_;
};

// The signals that the head has yet to pass on to the ranks.
class SignalWaves {
 public:
  // Each is passed on after `delay`, so that the nodes can tell whether Slurm has signalled their ranks itself.
  explicit SignalWaves(Milliseconds delay) : delay_(delay) {}

  void note(int signal, int source, Milliseconds now);
  // True once for each signal that is passed on.
  bool is_news(int signal) { return told_.insert(signal).second; }

  std::vector<int> take_due(Milliseconds now);
  std::optional<Milliseconds> deadline() const;

 private:
  Milliseconds delay_;
  SignalEchoes echoes_;
  std::set<int> told_;
  std::multimap<Milliseconds, int> due_;
};

}  // namespace dlrun
