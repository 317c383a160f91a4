#include "slurm/srun_command.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "slurm/allocation.hpp"
#include "slurm/srun_environment.hpp"
#include "slurm/user_options.hpp"
#include "sources/host_list.hpp"

namespace dlrun {
namespace {

constexpr const char* kFirstTaskOnly = R"([ "$SLURM_LOCALID" != 0 ] || exec "$@")";
constexpr std::string_view kComponentOption = "--het-group=";

// When srun itself allocates a heterogeneous job, the variables give all the nodes in one list.
bool has_hidden_components(const Environment& environment) {
  return lookup(environment, "SLURM_HET_SIZE") && !lookup(environment, component_variable("SLURM_JOB_ID", 0));
}

// For when dlrun-slurm-info has not answered. salloc --gres leaves no trace, but a step inherits that request anyway.
bool variables_show_gpus(const std::vector<Host>& hosts, const Environment& environment) {
  // A part of a GPU sets the same variables, but is another resource.
  if (lookup(environment, "SLURM_SHARDS_ON_NODE") || lookup(environment, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")) {
    return false;
  }
  const bool heterogeneous = described_components(environment) > 0;
  const auto requested = [&](std::string_view name) {
    return lookup(environment, heterogeneous ? component_variable(name, hosts.front().component) : std::string(name));
  };
  for (const char* name : {"SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK"}) {
    if (const auto value = requested(name); value && split(*value, ':').back() != "0") return true;
  }
  if (requested("SLURM_TRES_PER_TASK").value_or("").find("gpu") != std::string::npos) return true;

  if (lookup(environment, "SLURM_GPUS_ON_NODE").value_or("0") == "0") return false;
  const auto own_node = lookup(environment, "SLURMD_NODENAME");
  return !heterogeneous ||
         std::any_of(hosts.begin(), hosts.end(), [&](const Host& host) { return host.name == own_node; });
}

// Left alone, a step repeats the job's request: --gpus-per-task then gives the agent one task's GPUs, and --gpus fails
// on a part of the nodes. --gres=gpu:N cannot describe uneven nodes, and 22.05 refuses it for GPUs of mixed types.
void claim_gpus(Command& command, const std::vector<Host>& hosts, const Environment& environment) {
  const auto& others = hosts.front().other_gres;
  const bool has_gpus =
      others ? std::all_of(hosts.begin(), hosts.end(), [](const Host& host) { return host.gpu_count > 0; })
             : variables_show_gpus(hosts, environment);
  if (!has_gpus) return;
  // No option means "all, however many", but Slurm reads a step's request per socket that way. It goes in a variable,
  // as it would come from sbatch, since later releases warn about the option.
  command.environment["SLURM_GPUS_PER_SOCKET"] = "1";
  // A step that names one resource inherits no other.
  if (others && !others->empty()) command.arguments.push_back("--gres=" + *others);
}

void use_allocation(Command& command, const SrunRequest& request, const UserOptions& user,
                    const Environment& environment) {
  auto& arguments = command.arguments;
  std::vector<std::string> names;
  names.reserve(request.hosts.size());
  for (const auto& host : request.hosts) names.push_back(host.name);
  arguments.push_back("--nodelist=" + compress_host_list(names));
  // srun insists on this in a heterogeneous job, for the first component too, and refuses it in any other.
  const int component = request.hosts.front().component;
  if (component > 0 || described_components(environment) > 0 || has_hidden_components(environment)) {
    arguments.push_back(format("{}{}", kComponentOption, component));
  }

  // All of the node's CPUs come with not asking for any: --cpus-per-task would imply --exact.
  arguments.insert(arguments.end(), {"--overlap", "--quiet"});
  if (!user.sets_memory) arguments.emplace_back("--mem=0");
  if (request.needs_gpus && !user.sets_gpus) claim_gpus(command, request.hosts, environment);
}

void ask_for_allocation(Command& command, const SrunRequest& request, const UserOptions& user) {
  const int gpus = request.gpus_per_node.value_or(0);
  if (gpus > 0 && !user.sets_gpus) {
    // --gres suits every select plugin, but a second one would replace the first.
    command.arguments.push_back(user.sets_gres ? format("--gpus-per-node={}", gpus) : format("--gres=gpu:{}", gpus));
  }
}

// A new job gets a CPU for each worker by having a task for each; all but the agent's end at once. --cpus-per-task
// would switch off the site's DefCpuPerGPU, and Slurm ignores --mincpus beside GPUs.
int tasks_per_node(const SrunRequest& request, const UserOptions& user) {
  if (!request.allocate || user.sets_cpus) return 1;
  return std::max(1, request.workers_per_node.value_or(request.gpus_per_node.value_or(1)));
}

}  // namespace

Result<Command> srun_command(const SrunRequest& request, const Environment& environment) {
  const auto srun = find_executable("srun", environment);
  if (!srun) return Error{"srun is not on PATH", "load Slurm's module, or reach the nodes with --via ssh"};
  if (request.hosts.empty()) return Error{"srun was given no node to start on"};
  if (!request.allocate && !lookup(environment, "SLURM_JOB_ID")) {
    return Error{"srun cannot start on named hosts outside a Slurm job",
                 "run dlrun under sbatch or salloc, or give -N and --slurm-arg=--nodelist=HOSTS in place of the hosts"};
  }
  if (!request.allocate && has_hidden_components(environment) && !request.hosts.front().other_gres) {
    return Error{"cannot tell the components of this heterogeneous Slurm job apart without dlrun-slurm-info",
                 "allocate the job with sbatch or salloc, whose variables describe each component"};
  }

  Command command{.path = *srun, .environment = srun_environment(environment, request.allocate)};
  command.orphan_signal = SIGTERM;  // Killed, srun would leave its request in the queue.
  const auto user = read_user_options(request.user_arguments, command.environment);
  if (!user) return user.error();

  const int tasks = tasks_per_node(request, *user);
  command.arguments = {
      "srun",
      format("--nodes={}", request.hosts.size()),
      format("--ntasks={}", request.hosts.size() * static_cast<std::size_t>(tasks)),
      format("--ntasks-per-node={}", tasks),
      "--job-name=" + (request.job_name.empty() ? "dlrun" : request.job_name),
      "--export=ALL",
      "--input=all",
      "--mpi=none",
      "--cpu-bind=none",
      // dlrun decides what the loss of an agent or a node means, whatever the site's defaults.
      "--kill-on-bad-exit=0",
      "--wait=0",
      "--no-kill",
  };
  if (request.allocate) {
    ask_for_allocation(command, request, *user);
  } else {
    use_allocation(command, request, *user, environment);
  }
  auto& arguments = command.arguments;
  arguments.insert(arguments.end(), request.user_arguments.begin(), request.user_arguments.end());
  arguments.emplace_back("--");
  if (tasks > 1) arguments.insert(arguments.end(), {"/bin/sh", "-c", kFirstTaskOnly, "sh"});
  arguments.insert(arguments.end(), request.agent_command.begin(), request.agent_command.end());
  return command;
}

Result<Command> srun_beside_script(const std::vector<std::string>& command, const Environment& environment) {
  const Host here{.name = lookup(environment, "SLURMD_NODENAME").value_or("")};
  return srun_command({.hosts = {here},
                       .job_name = "dlrun-head",
                       .user_arguments = {"--gres=none"},
                       .agent_command = command,
                       .needs_gpus = false},
                      environment);
}

std::string step_for_sbcast(const Command& srun, std::string step) {
  const auto option =
      std::ranges::find_if(srun.arguments, [](auto& word) { return word.starts_with(kComponentOption); });
  if (option == srun.arguments.end()) return step;
  return step.insert(std::min(step.find('.'), step.size()), "+" + option->substr(kComponentOption.size()));
}

}  // namespace dlrun
