#pragma once

#include <vector>

#include "machine/scratch.hpp"
#include "plan/plan.hpp"
#include "protocol/spec.hpp"
#include "workers/rank_streams.hpp"

namespace dlrun {

struct Logs {
  StreamLog out;
  StreamLog err;
};

// Makes what must exist before a node's workers start: scratch folders, logs, and the rank folders that their arguments
// name. Returns each worker's logs. It blocks.
Result<std::vector<Logs>> make_rank_files(const JobSpec& job, const NodePlan& plan, const Environment& environment,
                                          ScratchSpace& scratch, int attempt);

}  // namespace dlrun
