#pragma once

#include <string>
#include <vector>

#include "record/events.hpp"

namespace dlrun {

// The journal with which a requeued Slurm job goes on, or "". `job` has the fields of this run's event "job", and
// `places` are folders of records. A batch script may start dlrun several times, and no two get the same. It blocks.
std::string take_earlier_journal(const Json& job, const std::vector<std::string>& places);

}  // namespace dlrun
