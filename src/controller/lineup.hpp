#pragma once

#include <map>

#include "controller/actions.hpp"

namespace dlrun {

// Places the job's ranks on these agents' nodes. On fewer than it should have, each keeps the size that it would have
// had.
Result<Plan> place_ranks(const JobSettings& settings, const std::map<int, Ready>& lineup);

// Whether the node could take its share of the ranks, whatever the others have.
Result<> check_share(const JobSettings& settings, int agent, const Ready& ready);

}  // namespace dlrun
