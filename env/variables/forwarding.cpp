#include "variables/forwarding.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <iterator>

#include "base/text.hpp"
#include "devices/masks.hpp"
#include "variables/container.hpp"

namespace dlrun {
namespace {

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

bool describes_job(std::string_view name) { return matches(name, {"SLURM*", "DLRUN_*"}); }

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
                        "SLURM_OOM_KILL_STEP", "SLURM_TASK_PID", "SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_*", "SRUN_DEBUG",
                        "SLURMD_DEBUG"});
}

// What join mode authenticates with. A worker has no use for it, and logs of environments travel far.
bool is_secret(std::string_view name) { return matches(name, {"DLRUN_SECRET", "DLRUN_SECRET_FILE"}); }

// srun has carried the user's variables, so where the agent's differ, that is the work of the site's TaskProlog or
// plug-ins. Slurm's own were withheld from srun, and the shell that starts the agent drops names that it cannot have.
bool is_settled_by_slurm(const std::string& name, const Environment& own) {
  if (name == "SLURM_TMPDIR") return own.contains(name);
  return !matches(name, {"SLURM_*", "SRUN_*", "PMIX_*"}) && is_shell_name(name);
}

void append_missing(std::string_view list, std::vector<std::string>& entries) {
  for (const std::string_view entry : split(list, ':')) {
    if (std::ranges::count(entries, entry) == 0) entries.emplace_back(entry);
  }
}

// As if the user had run the node's activation script last.
void keep_python_environment(const Environment& own, const std::string& folder, Environment& merged) {
  const std::string users_path = lookup(merged, "PATH").value_or("");
  const std::string own_path = lookup(own, "PATH").value_or("");
  const auto users_entries = split(users_path, ':');
  std::vector<std::string> path{folder};
  for (const std::string_view entry : split(own_path, ':')) {
    if (is_system_folder(entry)) break;
    if (std::ranges::count(users_entries, entry) == 0) append_missing(entry, path);
  }
  append_missing(users_path, path);
  merged["PATH"] = join(path, ":");

  for (const char* name : {"LD_LIBRARY_PATH", "PYTHONPATH"}) {
    if (!lookup(own, name)) continue;
    std::vector<std::string> entries;
    if (const auto users = lookup(merged, name)) append_missing(*users, entries);
    append_missing(own.at(name), entries);
    merged[name] = join(entries, ":");
  }
  const auto marks_activation = [](const auto& variable) {
    return matches(variable.first, {"VIRTUAL_ENV*", "PYTHONHOME", "CONDA_PREFIX*", "CONDA_DEFAULT_ENV", "CONDA_SHLVL"});
  };
  std::erase_if(merged, marks_activation);
  std::ranges::copy_if(own, std::inserter(merged, merged.end()), marks_activation);
}

}  // namespace

bool matches(std::string_view name, std::initializer_list<std::string_view> patterns) {
  return std::any_of(patterns.begin(), patterns.end(), [&](std::string_view pattern) {
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
  });
}

bool is_shell_name(std::string_view name) {
  const auto is_plain = [](unsigned char letter) { return letter == '_' || std::isalnum(letter) != 0; };
  return std::ranges::all_of(name, is_plain) && name.find_first_of("0123456789") != 0;
}

bool is_system_folder(std::string_view folder) {
  return matches(folder, {"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"});
}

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
                        "DLRUN_HOOKS*",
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

Environment always_exported(Environment user) {
  std::erase_if(user, [](const auto& variable) { return !describes_job(variable.first); });
  return user;
}

std::vector<std::string> exported_names(const JobSpec& job) {
  std::vector<std::string> names;
  for (const auto& [name, value] : job.forwarded) {
    if (!name.starts_with("SLURM") && name != "PWD") names.push_back(name);
  }
  return names;
}

Environment as_at_login(Environment user) {
  std::erase_if(user, [](const auto& variable) {
    const std::string& name = variable.first;
    return !describes_login(name) && !describes_job(name) && !is_device_mask(name) &&
           !matches(name, {"HOME", "SHELL", "XDG_STATE_HOME"});
  });
  return user;
}

Environment node_environment(Environment own, const JobSpec& job, const VariableTest& applies,
                             const std::string& python_folder) {
  std::erase_if(
      own, [](const auto& variable) { return is_outer_identity(variable.first) || is_trace_of_srun(variable.first); });
  Environment users = job.forwarded;
  if (!job.container.image.empty()) prefer_image(own, users, job.container.image);
  Environment merged = own;
  for (const auto& [name, value] : users) {
    if (!(job.user.via_srun && is_settled_by_slurm(name, own)) && applies(name, value)) merged[name] = value;
  }
  if (!python_folder.empty()) keep_python_environment(own, python_folder, merged);
  for (const char* name : kSlurmMasks) {
    if (job.gpus.positions && merged.contains(name)) merged[name] = select_positions(merged[name], *job.gpus.positions);
  }
  merged["PWD"] = job.directory;
  for (const auto& [name, value] : job.overrides) merged[name] = value;
  std::erase_if(merged, [](const auto& variable) { return is_secret(variable.first); });
  return merged;
}

}  // namespace dlrun
