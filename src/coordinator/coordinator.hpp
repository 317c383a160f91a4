#pragma once

// Serves the clients of one attempt. Like the Controller that owns it, it does no I/O and reads no clock.

#include <functional>
#include <set>

#include "coordinator/archive.hpp"
#include "coordinator/desk.hpp"
#include "coordinator/gatherings.hpp"
#include "coordinator/onces.hpp"
#include "coordinator/publications.hpp"
#include "coordinator/saves.hpp"

namespace dlrun {

class Coordinator {
 public:
  // `job` and `plan` must outlive it.
  Coordinator(const JobSpec& job, const Plan& plan, int attempt) : desk_(job, plan, attempt) {}

  // Set its time before each call, and take its envelopes and notices after.
  Desk& desk() { return desk_; }
  const Desk& desk() const { return desk_; }

  // Prepares the output directory, if there is one. `opened` then tells the result.
  void open(OutputHistory history = {});
  const std::optional<Result<>>& opened() const { return opened_; }
  bool is_hashing() const { return archive_.is_hashing(); }

  // Paths; empty if there is no checkpoint.
  std::string resume_from() const;
  std::string newest_checkpoint() const;

  const Archive& archive() const { return archive_; }

  // Advice that takes the checkpoints into account, if a rank's last words say that a disk is full.
  std::optional<std::string> hint_for(const std::vector<std::string>& lines) const;

  // Those that wait for other ranks, not for a file system.
  std::vector<Wait> waits() const;

  void on_calls(int agent, const Calls& calls);
  void on_rank_exit(int rank);

 private:
  class Arguments;

  Task<> open_archive();
  Result<> dispatch(const Caller& caller, Arguments& arguments);
  Result<> begin_in_directory(const Caller& caller, const std::string& request, Arguments& arguments);
  Result<> commit(const Caller& caller, Arguments& arguments);
  Result<> abort(const Caller& caller, Arguments& arguments);
  bool holds(const Caller& caller) const;
  void hang_up(const Caller& caller);

  Desk desk_;
  Sightings sightings_{desk_};
  Archive archive_{desk_};
  Gatherings gatherings_{desk_, sightings_};
  Publications publications_{desk_, sightings_};
  Onces onces_{desk_, sightings_};
  Saves saves_{desk_, archive_};
  std::optional<Result<>> opened_;
  std::map<int, std::set<Caller>> callers_of_rank_;
};

}  // namespace dlrun
