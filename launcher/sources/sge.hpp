#pragma once

#include <optional>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "plan/host.hpp"

namespace dlrun {

// The hosts of the Grid Engine parallel job that this process is in. Absent outside one.
Result<std::optional<HostSet>> sge_hosts(const Environment& environment);

}  // namespace dlrun
