#pragma once

#include <vector>

#include "protocol/spec.hpp"

namespace dlrun {

// The limits that a node's workers get in place of `own`, the agent's. Only those that change are listed.
std::vector<ResourceLimit> worker_limits(const UserContext& user, const std::vector<ResourceLimit>& own);

}  // namespace dlrun
