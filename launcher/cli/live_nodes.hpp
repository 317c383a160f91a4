#pragma once

#include <vector>

#include "cli/request.hpp"

namespace dlrun {

// Slurm ends a whole step when it cannot start one of its tasks. So a job that can do with `fewest` of its allocation's
// nodes first tries them in a short step, and this removes those that do not answer. If too few are left it removes
// none, and the job's own srun tells why. It blocks.
void keep_live_nodes(std::vector<Host>& hosts, int fewest, const Timeouts& timeouts, const Environment& environment,
                     std::vector<Note>& notes);

}  // namespace dlrun
