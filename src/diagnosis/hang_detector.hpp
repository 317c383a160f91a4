// Watches a running attempt for --stall-warning and --hang-timeout, and so for the hangs that leave no counts. It looks
// at the ranks' states every ten seconds, or once a minute while counts move, and at their stacks only when those may
// show something. Nothing is said or ended on a single look.
#pragma once

#include <set>

#include "diagnosis/cause.hpp"
#include "diagnosis/evidence.hpp"

namespace dlrun {

class HangDetector {
 public:
  HangDetector(const Plan& plan, const Timeouts& timeouts, Milliseconds now);

  // At deadline(), it wants the ranks inspected. Pass the result to on_inspection, which may have a warning for the
  // user.
  std::optional<Inspect> take_request(std::optional<Milliseconds> last_collective, Milliseconds now);
  std::optional<std::string> on_inspection(Inspection inspection, const CallState& calls, Milliseconds now);
  std::optional<Milliseconds> deadline() const { return next_inspection_; }

  const std::optional<Cause>& hang() const { return hang_; }
  std::optional<Milliseconds> hang_began() const { return hang_ ? std::optional(last_progress_) : std::nullopt; }
  // Of a stall that it has warned of.
  std::optional<Milliseconds> stalled_since() const { return stalled_since_; }
  std::optional<Standstill> take_stall() { return std::exchange(stall_, std::nullopt); }

 private:
  struct Stall {
    std::optional<std::string> warning;
    bool must_confirm = false;    // There is something to look at again.
    bool is_unexplained = false;  // No rank works, and only their stacks can show why.
  };

  void time_stall(const Inspection& inspection, bool warns, Milliseconds now);
  void plan_look(bool is_soon, Milliseconds now);
  Stall check_stall(const Inspection& inspection, const CallState& calls, Milliseconds quiet);
  std::vector<std::string> describe(const Inspection& inspection, const CallState& calls, Milliseconds quiet) const;
  bool is_idle(const RankView& view) const;
  bool stands_still(const Inspection& inspection) const;
  std::vector<int> stuck_in_kernel(const Inspection& inspection) const;
  Cause explain_hang(const Inspection& inspection, const CallState& calls) const;

  const Plan& plan_;
  const Timeouts& timeouts_;

  Milliseconds last_progress_;
  std::optional<Milliseconds> next_inspection_;
  Inspect request_;  // For that look.
  bool is_overdue_ = false;
  Inspection previous_;
  Milliseconds looked_;
  Milliseconds since_previous_ = 0;
  std::vector<std::string> previous_facts_;
  bool has_warned_ = false;  // Since the last progress.
  std::set<std::vector<std::string>> told_;
  Milliseconds last_work_ = 0;  // The last look at which every rank had used the processor.
  std::optional<Milliseconds> stalled_since_;
  std::optional<Standstill> stall_;
  std::optional<Cause> hang_;
};

}  // namespace dlrun
