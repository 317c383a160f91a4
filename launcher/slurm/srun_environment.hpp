#pragma once

#include "base/environment.hpp"

namespace dlrun {

// The variables for srun, which passes them on to the agents. srun reads some ninety as options, more with each
// release, and sbatch and outer steps leave many of them set. So of Slurm's variables only those known to be wanted
// stay. Whatever describes this node's GPUs or an outer step's process manager goes too.
Environment srun_environment(const Environment& environment, bool allocate);

}  // namespace dlrun
