#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "plan/plan.hpp"

namespace dlrun {

// Applies --include and then --exclude, with one value for each flag given: "a,b", "n[1-2]" or DeepSpeed's "a:0,1@b".
// Hosts keep their order. A device may end up in both of a host's lists, and is then excluded.
Result<HostSet> filter_hosts(HostSet hosts, const std::vector<std::string>& includes,
                             const std::vector<std::string>& excludes);

}  // namespace dlrun
