#pragma once

// The numbered files in .dlrun/claims, as anyone may look at them.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/result.hpp"

namespace dlrun {

// A node's test of whether it can write lies beside the claims for a moment.
inline constexpr std::string_view kProbePrefix = "probe-";

// Each file's content, by its number.
using ClaimFiles = std::map<std::int64_t, std::string>;

std::string claim_folder(const std::string& root);
std::string claim_path(const std::string& folder, std::int64_t number);

// A folder that is gone has none.
Result<ClaimFiles> read_claims(const std::string& folder);

// Removes the claims below `number`, and the probes of killed nodes.
void remove_older_claims(const std::string& folder, std::int64_t number);

enum class Lock { kHeld, kFree, kUnknown };
Lock test_lock(const std::string& path);

// Names this run of this kernel. Empty if it is not known.
std::string boot_id();

}  // namespace dlrun
