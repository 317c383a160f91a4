#include "slurm/srun_environment.hpp"

#include <algorithm>
#include <string_view>

#include "base/text.hpp"

namespace dlrun {
namespace {

// Each list holds names, and prefixes that end in '*'.

constexpr std::string_view kRemoved =
    "SLURM_* SLURMD_* SRUN_* PMI_* PMIX_* CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES "
    "GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK";

// How to reach the cluster, and what its plugins need.
constexpr std::string_view kKeptAlways =
    "SLURM_CONF SLURM_CONF_SERVER SLURM_JWT SLURM_SACK_* SLURM_CLUSTERS SLURM_NETWORK SLURM_SPANK_* SRUN_CONTAINER";

// Which job this is.
constexpr std::string_view kKeptInJob =
    "SLURM_JOB_ID SLURM_JOB_NAME SLURM_JOB_START_TIME SLURM_JOB_END_TIME SLURM_ARRAY_* SLURM_RESTART_COUNT "
    "SLURM_SUBMIT_* SLURM_CLUSTER_NAME SLURM_WORKING_CLUSTER SLURM_NODE_ALIASES SLURM_STEPMGR SLURM_CONTAINER";

// A user's defaults for new jobs.
constexpr std::string_view kKeptToAllocate =
    "SLURM_ACCOUNT SLURM_PARTITION SLURM_QOS SLURM_RESERVATION SLURM_TIMELIMIT SLURM_WCKEY SLURM_CONSTRAINT "
    "SLURM_CLUSTER_CONSTRAINT SLURM_DEPENDENCY SLURM_EXCLUSIVE SLURM_HINT SLURM_THREADS_PER_CORE SLURM_CORE_SPEC "
    "SLURM_THREAD_SPEC SLURM_MEM_PER_* SLURM_GRES SLURM_GRES_FLAGS SLURM_GPUS_PER_NODE SLURM_CPUS_PER_GPU "
    "SRUN_CPUS_PER_TASK SLURM_CPU_FREQ_REQ SLURM_GPU_FREQ SLURM_SIGNAL SLURM_REQ_SWITCH "
    "SLURM_WAIT4SWITCH SLURM_BURST_BUFFER SLURM_DELAY_BOOT SLURM_PROFILE SLURM_ACCTG_FREQ";

bool is_listed(std::string_view name, std::string_view list) {
  const auto patterns = split_words(list);
  return std::any_of(patterns.begin(), patterns.end(), [&](std::string_view pattern) {
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
  });
}

}  // namespace

Environment srun_environment(const Environment& environment, bool allocate) {
  Environment result = environment;
  std::erase_if(result, [&](const auto& variable) {
    const std::string& name = variable.first;
    return is_listed(name, kRemoved) && !is_listed(name, kKeptAlways) &&
           !is_listed(name, allocate ? kKeptToAllocate : kKeptInJob);
  });
  // With OOMKillStep, one rank that runs out of memory would take every agent along, and with them the restart.
  result["SLURM_OOM_KILL_STEP"] = "0";
  return result;
}

}  // namespace dlrun
