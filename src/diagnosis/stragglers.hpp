// Finds ranks that keep the others waiting in step after step. Such a rank spends less of its time in collectives than
// they do. That needs no common clock, and the difference is the share of a step that it costs them.
//
// A save or an evaluation makes the others wait too, but not all the time. So time is cut into ten slices, and the
// difference must show in nine. Slices come in three lengths, for short and long steps.
//
// Each sample delays a busy rank a little, so the ranks usually take few. In short slices those can only give a hint,
// which fine samples must then bear out.
#pragma once

#include <deque>
#include <map>

#include "diagnosis/evidence.hpp"
#include "plan/plan.hpp"

namespace dlrun {

struct Straggler {
  int rank = 0;
  std::string host;
  double share_of_step = 0;
  std::vector<Frame> frames;  // Where it spends the extra time; empty if that is not known.
  std::string gpu_trouble;
};

// "rank 2 on n2 keeps the others waiting for 23% of each step, at train.py:17 in main".
std::string describe(const Straggler& straggler);

class Stragglers {
 public:
  explicit Stragglers(const Plan& plan);

  // One round's. `has_moved` tells whether any collective was made in it.
  void on_shares(const std::vector<WaitingShares>& shares, bool has_moved, Milliseconds now);
  bool wants_fine_samples() const { return fine_rounds_left_ > 0; }
  // Once it has a suspect. The answer may be news for the user.
  std::optional<Inspect> take_request();
  std::optional<std::string> on_inspection(const Inspection& inspection, Milliseconds now);

  const std::vector<Straggler>& found() const { return found_; }

 private:
  using Percents = std::vector<std::uint8_t>;  // By rank.

  struct Scale {
    int rounds_in_slice = 1;
    std::vector<int> sums;  // Of the slice under way.
    int rounds = 0;
    bool has_moved = false;
    std::deque<Percents> slices;  // One without a collective is empty.
  };

  struct Suspicion {
    std::vector<int> ranks;    // Of one node.
    std::vector<int> waiting;  // Every rank's usual share.
    Milliseconds slice = 0;
    std::optional<int> peer;  // A rank that waits for the first of them.
    bool is_asking = false;
  };

  void look_for_suspects(const Scale& scale, Milliseconds now);
  void choose_peer(const Inspection& inspection);

  const Plan& plan_;
  std::vector<Scale> scales_;  // The longest slices come last.
  int fine_rounds_ = 0;        // In a row, up to now.
  int fine_rounds_left_ = 0;
  std::map<int, Milliseconds> hints_ignored_;  // Until when, by the rounds in a slice.
  std::optional<Suspicion> suspicion_;
  std::map<int, Milliseconds> left_alone_;  // Until when.
  std::vector<Straggler> found_;
};

}  // namespace dlrun
