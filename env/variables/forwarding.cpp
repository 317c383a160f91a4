#include "variables/forwarding.hpp"

#include <algorithm>
#include <initializer_list>

namespace dlrun {
namespace {

// A pattern that ends in '*' stands for every name with that beginning.
bool matches(std::string_view name, std::initializer_list<std::string_view> patterns) {
  return std::any_of(patterns.begin(), patterns.end(), [&](std::string_view pattern) {
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
  });
}

bool describes_login(std::string_view name) {
  return matches(name, {"HOSTNAME",
                        "HOST",
                        "USER",
                        "LOGNAME",
                        "MAIL",
                        "DISPLAY",
                        "WAYLAND_DISPLAY",
                        "XAUTHORITY",
                        "SSH_AUTH_SOCK",
                        "SSH_AGENT_PID",
                        "SSH_CLIENT",
                        "SSH_CONNECTION",
                        "SSH_TTY",
                        "XDG_RUNTIME_DIR",
                        "XDG_SESSION_*",
                        "DBUS_SESSION_BUS_ADDRESS",
                        "KRB5CCNAME",
                        "TMUX",
                        "TMUX_PANE",
                        "STY"});
}

bool describes_slurm_task(std::string_view name) {
  return matches(name, {"SLURMD_*", "SLURM_STEP*", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS",
                        "SLURM_TASK_PID", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE",
                        "SLURM_JOB_GPUS", "SLURM_CPU_BIND*", "SLURM_MEM_BIND*", "SLURM_TOPOLOGY_*", "SLURM_SRUN_COMM_*",
                        "SLURM_LAUNCH_NODE_IPADDR", "SLURM_PTY_*", "SLURM_PMI*", "SLURM_MPI_TYPE"});
}

// What dlrun's own srun leaves in an agent. A worker would take it for the job's request, and so would an srun that the
// worker runs. Where the user has a variable of the same name, that one is forwarded.
bool is_trace_of_srun(std::string_view name) {
  return matches(name, {"SLURM_GPUS_PER_SOCKET", "SLURM_CPU_BIND*", "SLURM_MPI_TYPE", "SLURM_OVERLAP", "SLURM_UMASK",
                        "SLURM_TASK_PID", "SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_*", "SRUN_DEBUG", "SLURMD_DEBUG"});
}

// What join mode authenticates with. A worker has no use for it, and logs of environments travel far.
bool is_secret(std::string_view name) { return matches(name, {"DLRUN_SECRET", "DLRUN_SECRET_FILE"}); }

}  // namespace

bool is_outer_identity(std::string_view name) {
  if (name.starts_with("PMIX_MCA_")) return false;  // The user's tuning.
  return matches(name, {"PMI_*",
                        "PMIX_*",
                        "SLURM_PMIX_MAPPING_SERV",
                        "SLURM_PMIXP_*",
                        "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
                        "PRTE_LAUNCHED",
                        "OMPI_COMM_WORLD_*",
                        "OMPI_UNIVERSE_SIZE",
                        "OMPI_WORLD_*",
                        "OMPI_APP_CTX_*",
                        "OMPI_MCA_ess*",
                        "OMPI_MCA_pmix",
                        "OMPI_MCA_schizo",
                        "OMPI_VERSION",
                        "OMPI_MCA_orte_hnp_uri",
                        "OMPI_MCA_orte_local_daemon_uri",
                        "OMPI_MCA_orte_app_num",
                        "OMPI_MCA_orte_bound_at_launch",
                        "OMPI_MCA_orte_ess_*",
                        "OMPI_MCA_orte_launch",
                        "OMPI_MCA_orte_node_regex",
                        "OMPI_MCA_orte_parent_uri",
                        "OMPI_MCA_orte_num_*",
                        "OMPI_MCA_orte_precondition_transports",
                        "OMPI_MCA_orte_top_session_dir",
                        "OMPI_MCA_orte_jobfam_session_dir",
                        "OMPI_MCA_initial_wdir",
                        "OMPI_MCA_num_procs",
                        "OMPI_ARGV",
                        "OMPI_COMMAND",
                        "OMPI_FILE_LOCATION",
                        "OMPI_FIRST_RANKS",
                        "OMPI_NUM_APP_CTX",
                        "MPI_LOCAL*",
                        "MV2_COMM_WORLD_*",
                        "JSM_NAMESPACE_*",
                        "TORCHELASTIC_RUN_ID",
                        "TORCHELASTIC_TIMER_FILE",
                        "HOROVOD_GLOO_RENDEZVOUS_*",
                        "HOROVOD_ELASTIC",
                        "TF_CONFIG",
                        "DLRUN_DEFAULTS",
                        "DLRUN_SLURM_*",
                        "DLRUN_DEVICE",
                        "DLRUN_GPU",
                        "DLRUN_OUTPUT_*",
                        "DLRUN_RANK_DIR",
                        "DLRUN_RESUME_FROM",
                        "DLRUN_CHECKPOINT_DIR"});
}

bool is_device_mask(std::string_view name) {
  return matches(name, {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                        "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"});
}

Environment forwardable(const Environment& user) {
  Environment forwarded = user;
  std::erase_if(forwarded, [](const auto& variable) {
    const std::string& name = variable.first;
    return is_device_mask(name) || describes_login(name) || describes_slurm_task(name) || is_outer_identity(name) ||
           is_secret(name);
  });
  return forwarded;
}

Environment node_environment(Environment own, const JobSpec& job,
                             const std::function<bool(const std::string&)>& is_writable_directory) {
  std::erase_if(
      own, [](const auto& variable) { return is_outer_identity(variable.first) || is_trace_of_srun(variable.first); });
  for (const auto& [name, value] : job.forwarded) {
    if (!matches(name, {"HOME", "TMPDIR"}) || is_writable_directory(value)) own[name] = value;
  }
  own["PWD"] = job.directory;
  for (const auto& [name, value] : job.overrides) own[name] = value;
  std::erase_if(own, [](const auto& variable) { return is_secret(variable.first); });
  return own;
}

}  // namespace dlrun
