// Slurm runs a requeued job's script anew, and the user may have edited the code meanwhile.
#pragma once

#include <string>
#include <vector>

#include "base/time.hpp"
#include "sync/store.hpp"

namespace dlrun::snapshot {

// One run of a batch script.
struct BatchRun {
  std::string job;  // Empty outside a batch job.
  bool is_requeued = false;
  Milliseconds began = 0;  // By the wall clock.
};

// Turns `entries` back into the job's last snapshot, except for what has changed since this run began: that is the
// script's own work. `files` has their stamps, and they lie under `within`. Returns the paths that it has turned back.
std::vector<std::string> undo_edits(const Store& store, const BatchRun& run, const std::vector<Stamped>& files,
                                    const std::string& within, Entries& entries);

}  // namespace dlrun::snapshot
