// Watches the counts of an attempt's collectives. It ends a deadlock that two looks have proved, and explains any other
// long wait. A job without counts costs nothing, and one that moves costs a reduction every two seconds.
#pragma once

#include <map>

#include "diagnosis/collective_causes.hpp"
#include "diagnosis/stragglers.hpp"

namespace dlrun {

class CollectiveWatch {
 public:
  CollectiveWatch(const Plan& plan, const Timeouts& timeouts) : plan_(plan), timeouts_(timeouts), stragglers_(plan) {}

  // At deadline(), it wants the nodes counted or the ranks inspected. Pass on what comes of that.
  std::optional<Count> take_count(Milliseconds now);
  void on_progress(Progress progress, Milliseconds now);
  std::optional<Inspect> take_request(Milliseconds now);
  void on_inspection(Inspection inspection, const std::vector<int>& exited_ranks, Milliseconds now);
  std::optional<Milliseconds> deadline() const;

  std::vector<std::string> take_warnings() { return std::exchange(warnings_, {}); }
  const std::optional<Cause>& deadlock() const { return deadlock_; }
  std::optional<Milliseconds> last_progress() const { return last_progress_; }
  // Of the wait that is going on. It is a stall once the user has been told of it.
  std::optional<Milliseconds> wait_began() const { return pause_ ? std::optional(pause_->began) : std::nullopt; }
  std::optional<Milliseconds> stalled_since() const {
    return pause_ && pause_->is_explained ? wait_began() : std::nullopt;
  }
  std::optional<Standstill> take_stall() { return std::exchange(stall_, std::nullopt); }
  void add_to(CallState& state) const;
  Stragglers& stragglers() { return stragglers_; }
  const Stragglers& stragglers() const { return stragglers_; }

 private:
  // From the moment when a rank's counts stop with a call unfinished, until they move.
  struct Pause {
    Milliseconds began = 0;
    std::optional<Milliseconds> next_look;
    std::optional<Inspection> suspicious;  // The last look, if it showed a deadlock.
    Milliseconds looked = 0;
    std::optional<CollectiveWait> wait;
    std::set<std::string> places;  // Where the absent ranks' way has parted from the others'.
    bool is_explained = false;
    bool is_known = false;
    bool has_told_of_timeout = false;
  };

  void end_round(Milliseconds now);
  void end_pause(Milliseconds now);
  std::optional<Cause> prove_deadlock(const WaitGraph& graph, const Inspection& inspection, const Inspection& earlier,
                                      Milliseconds since_earlier) const;
  std::optional<Milliseconds> explain(const Inspection& inspection, Milliseconds now);
  std::optional<Milliseconds> warn_of_timeout(const WaitGraph& graph, const Inspection& inspection, bool is_debugged,
                                              Milliseconds now);

  const Plan& plan_;
  const Timeouts& timeouts_;
  Stragglers stragglers_;

  int round_ = 0;
  std::optional<Progress> sum_;  // Of the round under way.
  std::optional<Milliseconds> next_count_;
  bool was_announced_ = false;  // In this round.
  std::optional<Milliseconds> last_progress_;

  std::optional<Pause> pause_;
  std::optional<Standstill> stall_;
  bool is_looking_ = false;
  bool has_told_debugger_ = false;  // Of the timeout, long before it.
  int harmless_pauses_ = 0;
  std::map<std::string, Milliseconds> known_pauses_;  // The longest at each place.
  std::vector<std::string> warnings_;
  std::optional<Cause> deadlock_;
};

}  // namespace dlrun
