#include "slurm/srun_command.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include "base/format.hpp"
#include "base/text.hpp"
#include "hosts/host_list.hpp"
#include "os/paths.hpp"
#include "slurm/allocation.hpp"

namespace dlrun {
namespace {

struct Refusal {
  std::string_view options;
  std::string_view hint;
};

constexpr std::array kRefusals = {
    Refusal{"-N --nodes", "give the number of nodes to dlrun itself, with -N"},
    Refusal{"-n --ntasks --ntasks-per-node --tasks-per-node --ntasks-per-gpu --multi-prog",
            "srun starts one agent on each node; give the number of workers to dlrun, with -g, -n or --nproc-per-node"},
    Refusal{
        "--gpus-per-task --tres-per-task --gpu-bind --tres-bind --cpu-bind",
        "one agent holds a node's share and divides it among the workers; see dlrun's -g, --gpu-bind and --cpu-bind"},
    Refusal{"-i --input -o --output -e --error -l --label -u --unbuffered --pty",
            "srun's streams belong to dlrun's agents; for the workers', see dlrun's --label, --log-dir and --stdin"},
};

bool is_among(std::string_view option, std::string_view options) {
  const auto names = split_words(options);
  return std::find(names.begin(), names.end(), option) != names.end();
}

struct Option {
  std::string_view name;
  std::string_view value;  // Empty unless it is in the same word.
};

Option split_option(std::string_view word) {
  if (!word.starts_with("--")) return {word.substr(0, 2), word.substr(2)};
  const auto equals = word.find('=');
  if (equals == std::string_view::npos) return {word, ""};
  return {word.substr(0, equals), word.substr(equals + 1)};
}

bool is_option(std::string_view word) { return word.size() > 1 && word.starts_with('-') && word != "--"; }

// Shards and MPS are parts of a GPU, which Slurm does not grant together with whole ones.
bool names_gpus(std::string_view resources) {
  const auto items = split(resources, ',');
  return std::any_of(items.begin(), items.end(), [](std::string_view item) {
    if (item.starts_with("gres/") || item.starts_with("gres:")) item.remove_prefix(std::string_view("gres/").size());
    return is_among(item.substr(0, item.find_first_of(":=")), "gpu shard mps none");
  });
}

void note_option(UserOptions& user, Option option) {
  const auto is = [&](std::string_view options) { return is_among(option.name, options); };
  if (is("-c --cpus-per-task --cpus-per-gpu")) user.sets_cpus = true;
  if (is("--mem --mem-per-cpu --mem-per-gpu")) user.sets_memory = true;
  if (is("-G --gpus --gpus-per-node --gpus-per-socket")) user.sets_gpus = true;
  if (is("--gres") && names_gpus(option.value)) user.sets_gpus = true;
  if (is("--gres")) user.sets_gres = true;
}

}  // namespace

Result<UserOptions> read_user_options(const std::vector<std::string>& arguments, const Environment& environment) {
  UserOptions user;
  if (const auto gres = lookup(environment, "SLURM_GRES")) note_option(user, {"--gres", *gres});
  if (lookup(environment, "SLURM_GPUS_PER_NODE")) user.sets_gpus = true;
  for (const char* name : {"SLURM_CPUS_PER_GPU", "SRUN_CPUS_PER_TASK"}) {
    if (lookup(environment, name)) user.sets_cpus = true;
  }

  const auto sharing = environment.find("SLURM_EXCLUSIVE");
  bool exclusive = sharing != environment.end() && (sharing->second.empty() || sharing->second == "exclusive");

  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string& word = arguments[index];
    // srun would take a stray word for the program to run.
    if (!is_option(word)) {
      return Error{format("--slurm-arg {} is not an option of srun", quote(word)),
                   "write each option with its value, as in --slurm-arg=--partition=gpu"};
    }
    Option option = split_option(word);
    for (const auto& refusal : kRefusals) {
      if (!is_among(option.name, refusal.options)) continue;
      return Error{format("--slurm-arg {} cannot be passed to srun", quote(word)), std::string(refusal.hint)};
    }
    if (option.name == word && index + 1 < arguments.size() && !is_option(arguments[index + 1])) {
      option.value = arguments[++index];
    }
    note_option(user, option);
    if (word == "--exclusive" || word == "--exclusive=exclusive") exclusive = true;
  }
  if (exclusive && !user.sets_cpus) {
    return Error{"srun --exclusive would reserve whole nodes but confine each worker to one CPU",
                 "add --slurm-arg=--cpus-per-task=N with a node's CPUs, or run dlrun under salloc --exclusive"};
  }
  return user;
}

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

namespace {

constexpr const char* kFirstTaskOnly = R"([ "$SLURM_LOCALID" != 0 ] || exec "$@")";
constexpr std::string_view kComponentOption = "--het-group=";

// When srun itself allocates a heterogeneous job, the variables give all the nodes in one list.
bool has_hidden_components(const Environment& environment) {
  return lookup(environment, "SLURM_HET_SIZE") && !lookup(environment, component_variable("SLURM_JOB_ID", 0));
}

// For when Slurm's controller has not answered. salloc --gres leaves no trace, but a step inherits that request anyway.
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
    return Error{"cannot tell the components of this heterogeneous Slurm job apart without an answer from scontrol",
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
      "--export=" + request.export_list,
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
