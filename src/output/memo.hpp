#pragma once

// The results of `once` that outlive a run. These block, and never rename.

#include <optional>
#include <string>

#include "base/result.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

// Absent if there is none, if it has another key, or if a crash cut it short. A name has one memo, for its last key.
std::optional<Payload> recall(const std::string& root, const MemoKey& key);

// Call before running it anew, so that the old key does not vouch for half-replaced work.
Result<> forget(const std::string& root, const MemoKey& key);

Result<> remember(const std::string& root, const MemoKey& key, const Payload& result);

}  // namespace dlrun
