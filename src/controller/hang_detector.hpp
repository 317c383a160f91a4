// Watches a running attempt for --stall-warning and --hang-timeout. It asks the nodes only when one of the two may have
// run out, so a job costs one round of messages a minute. Nothing is said or ended on a single look.
#pragma once

#include <set>

#include "controller/inspections.hpp"
#include "coordinator/coordinator.hpp"

namespace dlrun {

class HangDetector {
 public:
  HangDetector(Outbox& outbox, const Timeouts& timeouts, const Coordinator& coordinator, Inspections& inspections);

  void on_time();
  std::optional<Milliseconds> deadline() const { return next_look_; }

  const std::optional<Cause>& hang() const { return hang_; }

 private:
  void weigh(Inspection inspection);
  bool warn_if_stalled(const Inspection& inspection, Milliseconds quiet);
  std::vector<std::string> describe(const Inspection& inspection, bool is_quiet) const;
  std::vector<int> stuck_in_kernel(const Inspection& inspection) const;
  Cause explain_hang(const Inspection& inspection) const;

  Outbox& outbox_;
  const Timeouts& timeouts_;
  const Coordinator& coordinator_;
  Inspections& inspections_;

  Milliseconds last_progress_;
  std::optional<Milliseconds> next_look_;
  bool wants_stacks_ = false;
  Inspection previous_;
  std::vector<std::string> previous_facts_;
  bool has_warned_ = false;  // Since the last progress.
  std::set<std::vector<std::string>> told_;
  std::optional<Cause> hang_;
};

}  // namespace dlrun
