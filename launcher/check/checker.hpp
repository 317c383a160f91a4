#pragma once

#include "base/result.hpp"
#include "head/launch.hpp"

namespace dlrun {

// --check: starts an agent on every node, prints what a Checkup finds, and returns the exit status.
Result<int> run_check(Launch launch, bool as_json, const Environment& environment);

}  // namespace dlrun
