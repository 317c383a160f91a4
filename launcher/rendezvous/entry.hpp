#pragma once

#include "head/launch.hpp"

namespace dlrun {

// The life of a dlrun whose launch has a meeting. Returns the job's status.
Result<int> run_joined(Launch launch);

}  // namespace dlrun
