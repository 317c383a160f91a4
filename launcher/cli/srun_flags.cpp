// srun's flags. Those about tasks shape dlrun's workers; those about the allocation go on to the srun that starts the
// agents.

#include <algorithm>
#include <array>
#include <climits>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "cli/draft.hpp"
#include "cli/flag_search.hpp"
#include "slurm/allocation.hpp"
#include "variables/forwarding.hpp"
#include "variables/ranks.hpp"

namespace dlrun {
namespace {

std::string pass_on(Draft& request, Value value) {
  request.slurm_arguments.push_back(format("{}={}", request.flag, value));
  return value.empty() ? "a value" : "";
}

std::string pass_to_pyxis(Draft& request, Value value) {
  return add(request.pyxis_options, format("{}{}{}", request.flag, value.empty() ? "" : "=", value));
}

std::string keep_in_container(Draft& request, Value value) {
  for (const auto name : split(value, ',')) {
    if (request.environment.contains(name) && !is_device_mask(name) && !is_reserved_variable(std::string(name)))
      request.exports.emplace_back(name);
  }
  return pass_to_pyxis(request, value);
}

std::string set_nodes(Draft& request, Value value) {
  return lookup(request.environment, "SLURM_JOB_ID") ? add(request.hosts, value) : pass_on(request, value);
}

std::string set_mpi(Draft& request, Value value) {
  if (value == "none") return add(request.exports, "DLRUN_MPI=none");
  if (value == "pmix" || value.starts_with("pmix_v")) return add(request.exports, "DLRUN_MPI=pmix");
  return value == "pmi2" ? add(request.exports, "DLRUN_MPI=pmi") : "pmix, pmi2 or none";
}

std::string check_kill(Draft& /*request*/, Value value) {
  return value.empty() || value == "1" ? "" : "1: a rank that fails always ends the attempt";
}

std::string check_wait(Draft& request, Value value) {
  if (!parse_natural(value)) return "a number of seconds";
  if (value != "0")
    request.note("--wait has no effect: a rank that fails ends the job, and one that exits with 0 ends nothing");
  return {};
}

std::string check_job(Draft& request, Value value) {
  return lookup(request.environment, "SLURM_JOB_ID") == value ? "" : "the job that dlrun runs in, or leave it out";
}

std::string check_distribution(Draft& /*request*/, Value value) {
  return is_one_of(value.substr(0, value.find(':')), "block *") ? "" : "block: dlrun numbers the ranks node by node";
}

// clang-format off
constexpr auto kFlags = std::to_array<Flag>({
  {"--ntasks", "N", "", [](Draft& to, Value value) { return as_own("--np", to, value); }},
  {"--tasks-per-node --ntasks-per-node", "N", "",
   [](Draft& to, Value value) { return set_count(to.shape.workers_per_node, value, kMaxWorkersPerNode); }},
  {"--gpus-per-task", "N", "",
   [](Draft& to, Value value) { return set_count(to.shape.gpus_per_worker, value, kMaxWorkersPerNode); }},
  {"-c --cpus-per-task", "N", "",
   [](Draft& to, Value value) { return set_count(to.binding.cpus_per_worker, value, kMaxWorkersPerNode); }},
  {"-w --nodelist", "LIST", "", set_nodes},
  {"-D --chdir", "DIR", "", [](Draft& to, Value value) { return set_text(to.directory, value); }},
  {"--mpi", "pmix|pmi2|none", "", set_mpi},
  {"-K --kill-on-bad-exit", "[=1]", "", check_kill},
  {"-W --wait", "SECONDS", "", check_wait},
  {"--jobid", "ID", "", check_job},
  {"--distribution", "block", "", check_distribution},
  {"-Q", "", "", [](Draft& to, Value value) { return as_own("--quiet", to, value); }},
  {"-u --unbuffered --whole", "", "", is_the_default},
  {"-p --partition", "NAME", "", pass_on},
  {"-A --account", "NAME", "", pass_on},
  {"-J --job-name", "NAME", "", pass_on},
  {"-C --constraint", "LIST", "", pass_on},
  {"-G --gpus", "N", "", pass_on},
  {"--gres", "LIST", "", pass_on},
  {"--qos", "NAME", "", pass_on},
  {"--reservation", "NAME", "", pass_on},
  {"--time", "TIME", "", pass_on},
  {"--mem", "SIZE", "", pass_on},
  {"--mem-per-cpu", "SIZE", "", pass_on},
  {"--mem-per-gpu", "SIZE", "", pass_on},
  {"--cpus-per-gpu", "N", "", pass_on},
  {"--container-image", "IMAGE", "", pass_to_pyxis},
  {"--container-mounts", "LIST", "", pass_to_pyxis},
  {"--container-workdir", "DIR", "", [](Draft& to, Value value) { return pass_to_pyxis(to, value) + set(to.directory, value); }},
  {"--container-name", "NAME", "", pass_to_pyxis},
  {"--container-save", "FILE", "", pass_to_pyxis},
  {"--container-env", "NAMES", "", keep_in_container},
  {"--container-unshare", "LIST", "", pass_to_pyxis},
  {"--container-mount-home", "", "", pass_to_pyxis},
  {"--no-container-mount-home", "", "", pass_to_pyxis},
  {"--container-remap-root", "", "", pass_to_pyxis},
  {"--no-container-remap-root", "", "", pass_to_pyxis},
  {"--container-entrypoint", "", "", pass_to_pyxis},
  {"--no-container-entrypoint", "", "", pass_to_pyxis},
  {"--container-entrypoint-log", "", "", pass_to_pyxis},
  {"--container-writable", "", "", pass_to_pyxis},
  {"--container-readonly", "", "", pass_to_pyxis},
});

constexpr auto kRefusals = std::to_array<RefusedFlag>({
  {"-o --output -e --error --open-mode", "use --log-dir for a file for each rank, or redirect dlrun's own output"},
  {"-i --input", "use --stdin"},
  {"--pty", "workers have no terminal; --stdin names the rank that reads yours"},
  {"--multi-prog", "all workers run one program; let a script choose by RANK"},
  {"--ntasks-per-gpu --ntasks-per-socket --ntasks-per-core", "give the workers of a whole node with --ntasks-per-node"},
  {"--exclusive --exact", "dlrun uses all that the job has on its nodes; ask sbatch or salloc for whole nodes, and "
                          "divide a job among several runs with --include"},
  {"--hint --threads-per-core --mem-bind", "dlrun gives each worker whole cores, and memory near them; see --cpu-bind"},
  {"--task-prolog --task-epilog", "run a script that does this around the program"},
  {"--het-group", "name the component's nodes with -H"},
});
// clang-format on

bool would_allocate(const Draft& draft) {
  return !lookup(draft.environment, "SLURM_JOB_ID") && !draft.simulate && !draft.names_hosts() &&
         draft.via.value_or(Via::kSrun) == Via::kSrun && slurm_is_configured(draft.environment);
}

// The one task that Slurm sees on a node is its agent, which must be granted what all the workers there need.
void ask_for_all_tasks(Draft& draft) {
  Shape& shape = draft.shape;
  draft.via = Via::kSrun;
  const bool has_sizes = shape.gpus_per_worker || draft.binding.cpus_per_worker;
  if (has_sizes && !shape.per_node() && !shape.workers) shape.workers_per_node = 1;
  const int nodes = shape.nodes.value_or(1);
  const int workers = shape.per_node().value_or((shape.workers.value_or(1) + nodes - 1) / nodes);
  if (const auto cpus = draft.binding.cpus_per_worker)
    draft.slurm_arguments.push_back(format("--cpus-per-task={}", std::int64_t{workers} * *cpus));
  const auto names_gpus = [](const std::string& word) {
    return word.starts_with("--gres") || word.starts_with("--gpus");
  };
  if (shape.gpus_per_worker && std::none_of(draft.slurm_arguments.begin(), draft.slurm_arguments.end(), names_gpus))
    draft.slurm_arguments.push_back(format("--gpus-per-node={}", std::int64_t{workers} * *shape.gpus_per_worker));
}

}  // namespace

std::span<const Flag> srun_flags() { return kFlags; }
std::span<const RefusedFlag> srun_refusals() { return kRefusals; }

Result<> settle_srun(Draft& draft) {
  Shape& shape = draft.shape;
  // Fewer workers than -g would give: the line is srun's, and the GPUs are the node's.
  const bool has_spare_gpus = draft.typed.contains("--gpus-per-node") && shape.nodes && shape.workers &&
                              *shape.workers < std::int64_t{*shape.nodes} * shape.gpus_per_node.value_or(0);
  if (!draft.speaks(Dialect::kSrun) && !has_spare_gpus) return Done{};
  leave_store_to_rank0(draft);
  shape.spread = true;
  const bool allocates = would_allocate(draft);
  const bool under_slurm = allocates || lookup(draft.environment, "SLURM_JOB_ID");
  const bool counts_tasks =
      has_spare_gpus || draft.given.contains("--ntasks") || draft.given.contains("--ntasks-per-node");
  // Beside these, --gpus-per-node has srun's meaning: the node's GPUs, not its workers.
  if (shape.gpus_per_node && (shape.gpus_per_worker || (counts_tasks && !draft.typed.contains("-g")))) {
    const int gpus = *shape.gpus_per_node;
    shape.gpus_per_node.reset();
    if (!shape.workers && !shape.workers_per_node)
      shape.workers_per_node = std::max(1, gpus / shape.gpus_per_worker.value_or(1));
    if (under_slurm) draft.slurm_arguments.push_back(format("--gpus-per-node={}", gpus));
  }
  // Scripts size their data loaders by it, and Slurm's own value would be the agent's.
  if (const auto cpus = draft.binding.cpus_per_worker; cpus && under_slurm)
    draft.exports.insert(draft.exports.begin(), format("SLURM_CPUS_PER_TASK={}", *cpus));
  if (const auto each = shape.gpus_per_worker) {
    draft.binding.one_gpu |= !draft.sees_all_gpus;
    if (draft.binding.one_gpu) draft.binding.gpus_per_worker = *each;
  }
  if (draft.binding.cpus_per_worker && !draft.binding.cpus) draft.binding.cpus = CpuBind::kGpu;
  if (allocates) ask_for_all_tasks(draft);
  return Done{};
}

}  // namespace dlrun
