#pragma once

#include <functional>
#include <map>
#include <memory>

#include "agent/clients.hpp"
#include "agent/serve/store/store.hpp"
#include "agent/worker_output.hpp"

namespace dlrun {

class StackRound;

// Answers the launcher's Inspect for one node. It reads /proc on threads. docs/stacks.md tells how stacks are taken.
class Inspector {
 public:
  // `store` is null except where this node hosts it. All must outlive the Inspector.
  Inspector(const Venue& venue, WorkerOutput& output, const Clients& clients, StoreService* store);

  void inspect(const Inspect& request);

  // While the user has the job suspended, nobody is to blame for its silence. Call this when that ends.
  void excuse_silence() { last_excuse_ = monotonic_now(); }

 private:
  // Is sent when the last of those who work on it lets go.
  using Answer = std::shared_ptr<Inspected>;
  using Rounds = std::map<const Inspected*, std::shared_ptr<StackRound>>;

  RankView first_view(pid_t pid, int rank) const;
  void add_stacks(const Answer& answer, Milliseconds limit);

  const Venue& venue_;
  WorkerOutput& output_;
  const Clients& clients_;
  StoreService* store_;
  std::shared_ptr<Rounds> rounds_ = std::make_shared<Rounds>();  // Threads know by it that the Inspector lives.
  Milliseconds last_excuse_;                                     // The start, or the end of a suspension.
};

}  // namespace dlrun
