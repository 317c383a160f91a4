#pragma once

#include <map>

#include "job/actions.hpp"

namespace dlrun {

// Places the job's ranks on these agents' nodes. On fewer than it should have, each keeps the size that it would have
// had.
Result<Plan> place_ranks(const JobSettings& settings, const std::map<int, Ready>& lineup);

}  // namespace dlrun
