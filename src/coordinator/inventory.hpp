#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "checkpoints/records.hpp"
#include "checkpoints/retention.hpp"

namespace dlrun {

struct Damaged {
  std::string name;
  std::string problem;
  bool misplaced = false;  // Its parts may be sound, but were written by other nodes or in another order.
};

// What a job makes of its output directory or, under --output-per-node, of all of them together.
struct Inventory {
  std::vector<Committed> committed;  // Oldest first. Their files have not been looked at.
  std::vector<Damaged> damaged;
  std::vector<std::string> debris;
  std::vector<std::string> needlessly_marked;
  std::int64_t last_sequence = 0;
};

struct Survey {
  std::string host;
  Part part;
  std::vector<Found> found;
};

// Fails if a later release has written a checkpoint.
Result<Inventory> take_inventory(const std::vector<Survey>& surveys);

}  // namespace dlrun
