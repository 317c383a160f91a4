#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "plan/plan.hpp"

namespace dlrun {

enum class SlurmScope {
  kStep,  // The nodes of the step that srun started; in a batch script or under salloc, the allocation's.
  kAllocation,
};

// The nodes of the current Slurm job, from its variables alone. Absent outside a job. A node that lies in two
// components of a heterogeneous job belongs to the first.
Result<std::optional<HostSet>> slurm_hosts(const Environment& environment, SlurmScope scope);

// The number of the step that srun started this process in. Absent in a batch script and under salloc.
std::optional<std::string> own_step(const Environment& environment);

// The process that runs the batch script, if this one belongs to it.
std::optional<pid_t> find_batch_shell(const Environment& environment);

struct StepTask {
  int index;
  int count;
};

// Set when srun started this process as one of several tasks. Not for the task that has the terminal under --pty,
// where a person types the commands, nor inside a worker of dlrun, which only inherits its agent's variables.
std::optional<StepTask> own_step_task(const Environment& environment);

// Whether srun can be expected to reach a cluster from here. Looks at variables and local files only.
bool slurm_is_configured(const Environment& environment);

// How many components the variables describe one by one; 0 unless the job is heterogeneous.
int described_components(const Environment& environment);

// The name under which a heterogeneous job keeps a component's variable.
std::string component_variable(std::string_view name, int component);

}  // namespace dlrun
