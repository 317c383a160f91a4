#pragma once

// Serves the clients of one attempt. It does no I/O and reads no clock, so it runs in the head for a job, and inside
// libdlrun for a standalone program.

#include <functional>
#include <set>

#include "coordinator/checkpoint_manager.hpp"
#include "coordinator/collectives.hpp"
#include "coordinator/context.hpp"
#include "coordinator/onces.hpp"
#include "coordinator/publications.hpp"
#include "coordinator/saves.hpp"

namespace dlrun {

class Coordinator {
 public:
  // `job` and `plan` must outlive it.
  Coordinator(const JobSpec& job, const Plan& plan, int attempt) : context_(job, plan, attempt) {}

  // Set its time before each call, and take its envelopes and notices after.
  CoordinatorContext& context() { return context_; }
  const CoordinatorContext& context() const { return context_; }

  // Prepares the output directory, if there is one. `opened` then tells the result.
  void open(OutputHistory history = {});
  const std::optional<Result<>>& opened() const { return opened_; }
  bool is_hashing() const { return checkpoints_.is_hashing(); }

  // Paths; empty if there is no checkpoint.
  std::string resume_from() const;
  std::string newest_checkpoint() const;

  const CheckpointManager& checkpoints() const { return checkpoints_; }

  // Advice that takes the checkpoints into account, if a rank's last words say that a disk is full.
  std::optional<std::string> hint_for(const std::vector<std::string>& lines) const;

  // Those that wait for other ranks, not for a file system.
  std::vector<Wait> waits() const;

  void on_calls(int agent, const Calls& calls);
  void on_rank_exit(int rank);

  // For the forked child of a standalone program.
  void inherit_finished_onces(const Coordinator& parent) { onces_.inherit_finished(parent.onces_); }

 private:
  class Arguments;

  Task<> open_directory();
  Result<> dispatch(const Caller& caller, Arguments& arguments);
  Result<> begin_in_directory(const Caller& caller, const std::string& request, Arguments& arguments);
  Result<> commit(const Caller& caller, Arguments& arguments);
  Result<> abort(const Caller& caller, Arguments& arguments);
  bool holds(const Caller& caller) const;
  void hang_up(const Caller& caller);

  CoordinatorContext context_;
  VisibilityTracker visibility_{context_};
  CheckpointManager checkpoints_{context_};
  Collectives collectives_{context_, visibility_};
  Publications publications_{context_, visibility_};
  Onces onces_{context_, visibility_};
  Saves saves_{context_, checkpoints_};
  std::optional<Result<>> opened_;
  std::map<int, std::set<Caller>> callers_of_rank_;
};

}  // namespace dlrun
