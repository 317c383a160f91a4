#pragma once

// Chooses the checkpoint to resume from without the lease, and so also while a job is at work in the directory.

#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace dlrun {

// The status of the error that every checkpoint is damaged.
inline constexpr int kExitAllDamaged = 2;

struct Latest {
  std::optional<std::string> path;   // Absent when nothing was ever committed.
  std::vector<std::string> skipped;  // Sentences on what was passed over.
};

// The first checkpoint in resume order whose sizes, and hashes if it has them, are right. It changes nothing. Fails if
// every checkpoint is damaged, or if a later release wrote one.
Result<Latest> find_latest(const std::string& root);

Error too_new_error(const std::string& folder, const std::string& problem);

}  // namespace dlrun
