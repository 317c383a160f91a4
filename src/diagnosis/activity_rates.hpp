// The ranks' step rates and shares of waiting, from the counts that inspections bring. Nobody asks for its sake, so it
// learns only while a user looks at the job.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "protocol/inspection.hpp"

namespace dlrun {

class ActivityRates {
 public:
  // Figures cover this span, or more where looks are rare or steps are long.
  static constexpr Milliseconds kSpan = 20 * kSecond;

  void add(int attempt, const std::vector<RankView>& views, Milliseconds now);

  // Both are as of the rank's last view. A rate needs more than one.
  std::optional<double> steps_per_second(int rank) const;
  std::optional<double> waiting_share(int rank) const;

 private:
  struct Sample {
    Milliseconds time = 0;
    std::int64_t count = 0;
  };

  struct Rank {
    std::vector<Sample> steps;  // When each new count was first seen.
    bool has_moved = false;
    Milliseconds seen = 0;
    std::vector<Sample> waits{{}};  // By the rank's own clock.

    void add_step(Sample step);
    void add_wait(Sample wait);
  };

  static bool can_drop_oldest(const std::vector<Sample>& samples);

  int attempt_ = 0;
  std::map<int, Rank> ranks_;
};

}  // namespace dlrun
