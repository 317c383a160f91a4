#pragma once

// A worker may run sbatch, srun or dlrun, which would take its variables for their own. So a worker carries a record of
// what dlrun changed, from which the changes can be undone.

#include <string>
#include <string_view>

#include "base/environment.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

// In the node's scratch folder, and first on a worker's PATH. It holds links to dlrun, named like Slurm's commands.
inline constexpr std::string_view kSlurmCommandsFolder = "dlrun-slurm-commands";

// Sets a worker's variable unless the user has, and records that. `value` holds no white space.
void set_default(Environment& variables, const std::string& name, const std::string& value);

// Records the Slurm variables that the worker's own replace, and the step that it runs in.
void record_slurm(const JobSpec& job, Environment& variables);

// For --original-env: no rank, none of dlrun's defaults, and Slurm's variables as dlrun found them.
Environment original_environment(Environment worker);

// For a dlrun that descends from a worker. What a launcher in between has set stays, and DLRUN_JOB_ID stays only if
// there is no such launcher.
Environment without_outer_worker(Environment inherited);

}  // namespace dlrun
