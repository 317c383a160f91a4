// Finds the one rank that caused a failure.
//
// Clocks and the order of exits cannot: a rank that raises may close its sockets long before it dies, and a frozen one
// never dies. So a rank whose last words are a broken connection or a timeout counts as a victim. So does one that has
// waited in a collective for as long as its timeout, whatever it says. After a victim's failure, the ranks are left
// running for a moment and inspected, until one is found that has failed for a reason of its own, has raised, is
// stopped, has left early, has made other collectives than the rest, or is alone in its place.
//
// Any other failure is the cause, unless one look shows a stopped rank, or a mismatch that has made a library abort.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "diagnosis/cause.hpp"
#include "diagnosis/evidence.hpp"
#include "diagnosis/wait_graph.hpp"

namespace dlrun {

class RootCause {
 public:
  RootCause(const Plan& plan, Milliseconds node_timeout, int writer_rank)
      : plan_(plan), node_timeout_(node_timeout), writer_rank_(writer_rank) {}

  // Every exit, also after the verdict. `refused_for` is the rank because of which the coordinator has just refused it.
  void on_exit(const Exited& exited, std::optional<int> refused_for, Milliseconds now);

  // It comes before the rank's exit.
  void on_last_record(CollectiveRecord record);

  // A rank has failed, and the cause is yet to be found.
  bool is_open() const { return first_ && !cause_; }
  // When the search for the cause began, if there was one.
  std::optional<Milliseconds> opened() const { return first_ ? std::optional(opened_) : std::nullopt; }
  // Settles on what is known.
  void close();
  // For a cause that has been found elsewhere. A rank that has failed by itself before keeps the blame.
  void accept(Cause cause);

  // At deadline(), it wants the ranks inspected. Pass the result to on_inspection.
  std::optional<Inspect> take_request(Milliseconds now);
  void on_inspection(Inspection inspection, Milliseconds now);
  std::optional<Milliseconds> deadline() const { return cause_ ? std::nullopt : next_inspection_; }

  const std::optional<Cause>& cause() const { return cause_; }
  // With the victims, and whatever else the later exits have shown.
  Cause final_cause() const;

 private:
  struct Failure {
    Exited exited;
    std::optional<int> refused_for;
    bool has_timed_out = false;
    bool was_stopped = false;  // It has come after the verdict.

    bool is_victim() const;
  };

  bool has_own_failure() const { return first_ && !failures_.at(*first_).is_victim(); }
  bool is_search_over(Milliseconds now) const;
  std::vector<int> suspects() const;
  bool has_any_timed_out() const;
  WaitGraph graph_of(std::set<int> exited, const WaitGraph::RankTest& has_given_up) const;
  std::set<int> exited_ranks() const;
  Cause blame_early_exit(Cause victim) const;
  Cause check_own_failure() const;
  std::optional<Cause> blame_by_counts() const;
  Cause best_guess() const;
  Cause blame_raiser(const RankView& view) const;

  const Plan& plan_;
  const Milliseconds node_timeout_;
  const int writer_rank_;

  std::map<int, Failure> failures_;
  std::vector<int> finished_;  // In the order of their exits with 0.
  std::map<int, CollectiveRecord> last_records_;
  std::optional<int> first_;  // The first to fail for a reason of its own, or else the first victim.
  Milliseconds opened_ = 0;
  Milliseconds search_deadline_ = 0;
  std::optional<Milliseconds> next_inspection_;
  bool has_asked_for_records_ = false;
  Inspection seen_;
  std::optional<Cause> cause_;
};

}  // namespace dlrun
