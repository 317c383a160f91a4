#pragma once

// The state of each checkpoint in a directory, for the commands of inspect.hpp.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "checkpoints/records.hpp"
#include "output/verification.hpp"

namespace dlrun::out {

enum class State { kCommitted, kDamaged, kIncomplete, kTooNew };

struct Inspected {
  std::string name;
  State state = State::kCommitted;
  bool marked = false;
  std::optional<Summary> summary;
  std::int64_t size = 0;  // These three are the manifest's word.
  std::int64_t files = 0;
  std::int64_t hashed_files = 0;
  std::vector<std::string> problems;
};

// Fails unless `root` has a .dlrun or a checkpoint in it.
Result<> require_output_directory(const std::string& root);

Inspected inspect_folder(const std::string& folder, Depth depth);

// Oldest first. Those without a manifest have no place in the order, and come last, by step.
Result<std::vector<Inspected>> inspect_directory(const std::string& root, Depth depth);

}  // namespace dlrun::out
