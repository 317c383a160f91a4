// Finds the one rank that caused a failure.
//
// Clocks and the order of exits cannot: a rank that raises may close its sockets long before it dies, and a frozen one
// never dies. So a rank whose last words are a broken connection or a timeout counts as a victim. Any other failure is
// the cause at once. After a victim's, the ranks are left running for a moment and inspected, until one is found that
// has failed for a reason of its own, has raised, is stopped, has left early, or is alone in its place.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "controller/inspections.hpp"

namespace dlrun {

class RootCause {
 public:
  RootCause(Outbox& outbox, const JobSettings& settings, const Plan& plan, Inspections& inspections)
      : outbox_(outbox), settings_(settings), plan_(plan), inspections_(inspections) {}

  // Every exit, also after the verdict. `refused_for` is the rank because of which the coordinator has just refused it.
  void on_exit(const Exited& exited, std::optional<int> refused_for);

  // A rank has failed, and the cause is yet to be found.
  bool is_open() const { return first_ && !cause_; }
  // Settles on what is known.
  void close();
  // For a cause that has been found elsewhere.
  void accept(Cause cause) { cause_ = std::move(cause); }

  void on_time();
  std::optional<Milliseconds> deadline() const { return cause_ ? std::nullopt : next_look_; }

  const std::optional<Cause>& cause() const { return cause_; }
  // With the victims, and whatever else the later exits have shown.
  Cause final_cause() const;

 private:
  struct Failure {
    Exited exited;
    std::optional<int> refused_for;

    bool is_victim() const;
  };

  void look();
  void weigh(Inspection inspection);
  std::vector<int> suspects() const;
  const RankView* view_of(int rank) const;
  Cause best_guess() const;
  Cause blame_raiser(const RankView& view) const;

  Outbox& outbox_;
  const JobSettings& settings_;
  const Plan& plan_;
  Inspections& inspections_;

  std::map<int, Failure> failures_;
  std::vector<int> finished_;  // In the order of their exits with 0.
  std::optional<int> first_;
  Milliseconds opened_ = 0;
  Milliseconds patience_ends_ = 0;
  std::optional<Milliseconds> next_look_;
  Inspection seen_;
  std::optional<Cause> cause_;
};

}  // namespace dlrun
