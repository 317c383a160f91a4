#pragma once

#include <optional>
#include <string>
#include <vector>
#include "base/environment.hpp"
#include "base/result.hpp"
#include "os/spawn.hpp"
#include "plan/plan.hpp"

namespace dlrun {

// What the user has asked of srun already. dlrun leaves its own request out there, as srun rejects many such pairs.
struct UserOptions {
  bool sets_cpus = false;
  bool sets_memory = false;
  bool sets_gpus = false;
  bool sets_gres = false;  // GPUs or not.
};

// Reads the --slurm-arg words and srun's variables. Refuses what would break one agent a node, or the agents' streams.
Result<UserOptions> read_user_options(const std::vector<std::string>& arguments, const Environment& environment);

// The variables for srun, which passes them on to the agents. srun reads some ninety as options, more with each
// release, and sbatch and outer steps leave many of them set. So of Slurm's variables only those known to be wanted
// stay. Whatever describes this node's GPUs or an outer step's process manager goes too.
Environment srun_environment(const Environment& environment, bool allocate);

struct SrunRequest {
  std::vector<Host> hosts;  // One component's. The names are empty when srun must allocate.
  bool allocate = false;
  std::optional<int> gpus_per_node;     // What to allocate; unused inside an allocation.
  std::optional<int> workers_per_node;  // Likewise.
  std::string job_name;
  std::vector<std::string> user_arguments;  // From --slurm-arg.
  std::vector<std::string> agent_command;
  bool needs_gpus = true;
  std::string export_list = "ALL";
};

// The srun that starts one agent on each host, holding all that the job has there. Its stdin reaches every agent, and
// their stdout comes back as whole lines. An agent finds its node's name in SLURMD_NODENAME. SLURM_NODEID counts from 0
// in each step, but in Slurm's order of the nodes, which need not be that of `hosts`. SLURM_PROCID and SLURM_NTASKS
// do not count agents: a new job has further tasks, which end at once.
Result<Command> srun_command(const SrunRequest& request, const Environment& environment);

// The srun that runs `command` on this node of a batch job, in a step that takes nothing from the job's other steps.
Result<Command> srun_beside_script(const std::vector<std::string>& command, const Environment& environment);

// sbcast's name for the step of `srun` whose tasks know it as JOB.STEP. Given just that, sbcast would send to every
// node of a heterogeneous job.
std::string step_for_sbcast(const Command& srun, std::string step);

}  // namespace dlrun
