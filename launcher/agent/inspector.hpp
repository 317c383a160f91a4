#pragma once

#include <functional>
#include <map>
#include <memory>

#include "agent/clients.hpp"
#include "agent/worker_output.hpp"
#include "services/store/store.hpp"

namespace dlrun {

// Answers the launcher's Inspect for one node. It reads /proc on a thread, and disturbs no rank.
class Inspector {
 public:
  // `store` is null except where this node hosts it. All must outlive the Inspector.
  Inspector(const Venue& venue, WorkerOutput& output, const Clients& clients, StoreService* store);

  void inspect(const Inspect& request);

  // While the user has the job suspended, nobody is to blame for its silence.
  void note_suspended(bool suspended);

 private:
  RankView first_view(pid_t pid, int rank) const;

  const Venue& venue_;
  WorkerOutput& output_;
  const Clients& clients_;
  StoreService* store_;
  bool suspended_ = false;
  Milliseconds last_excuse_;  // The start, or the end of a suspension.
};

}  // namespace dlrun
