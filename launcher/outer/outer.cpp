#include "outer/outer.hpp"

#include <sched.h>
#include <unistd.h>

#include <array>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/processes.hpp"
#include "slurm/allocation.hpp"

namespace dlrun {
namespace {

std::optional<int> read_number(const Environment& environment, std::string_view name) {
  return parse_in_range(lookup(environment, name).value_or(""), 0, INT32_MAX);
}

std::optional<OuterLauncher> from_variables(const Environment& environment, std::string name, std::string run,
                                            std::array<const char*, 4> variables) {
  std::array<int, 4> values{};
  for (std::size_t index = 0; index < values.size(); ++index) {
    const auto value = read_number(environment, variables.at(index));
    if (!value) return std::nullopt;
    values.at(index) = *value;
  }
  return OuterLauncher{std::move(name), {values[0], values[1], values[2], values[3]}, std::move(run)};
}

// sbatch and salloc pass on the variables of a step from which they were called. slurmstepd's title tells whose task
// this really is; in a container it is out of sight, and the variables have to do.
bool is_in_step(const Environment& environment) {
  const auto task = read_number(environment, "SLURM_TASK_PID");
  if (!task) return false;
  const std::string title = read_process_file(parent_of_process(*task), "cmdline");
  if (!title.starts_with("slurmstepd: [")) return true;
  const std::string job = environment.contains("SLURM_HET_SIZE") ? "" : "[" + *lookup(environment, "SLURM_JOB_ID");
  return title.find(format("{}.{}", job, lookup(environment, "SLURM_STEP_ID").value_or(""))) != std::string::npos;
}

std::optional<OuterLauncher> find_srun(const Environment& environment) {
  const auto task = own_step_task(environment);
  const auto step = task ? slurm_hosts(environment, SlurmScope::kStep) : std::optional<HostSet>();
  if (!step || !*step || !is_in_step(environment)) return std::nullopt;
  OuterLauncher srun{"srun", {task->index, task->count, read_number(environment, "SLURM_LOCALID").value_or(0)}};
  srun.run = format("{}.{}", *lookup(environment, "SLURM_JOB_ID"), *lookup(environment, "SLURM_STEP_ID"));
  for (const auto& host : (*step)->hosts) {
    srun.hosts.push_back(host.name);
    if (host.name == lookup(environment, "SLURMD_NODENAME")) srun.task.local_count = host.tasks.value_or(1);
  }
  return srun;
}

// dlrun gives its own workers Open MPI's variables, but never this one.
bool is_under_open_mpi(const Environment& environment) { return environment.contains("OMPI_COMM_WORLD_NODE_RANK"); }

}  // namespace

// mpirun starts its daemons with srun, so its variables are the innermost. A worker of dlrun lacks one variable of each
// set, and so is no task of anything.
std::optional<OuterLauncher> find_outer_launcher(const Environment& environment) {
  std::optional<OuterLauncher> outer;
  if (is_under_open_mpi(environment)) {
    outer = from_variables(
        environment, "mpirun", lookup(environment, "PMIX_NAMESPACE").value_or(""),
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"});
  } else {
    outer = from_variables(environment, "mpiexec", "", {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"});
  }
  if (!outer) outer = find_srun(environment);
  return outer && outer->task.count > 1 ? outer : std::nullopt;
}

void undo_default_binding(const Environment& environment) {
  if (!is_under_open_mpi(environment) || environment.contains("OMPI_MCA_hwloc_base_binding_policy") ||
      to_lower(lookup(environment, "OMPI_MCA_rmaps_base_mapping_policy").value_or("")).find("pe=") != std::string::npos)
    return;
  for (pid_t pid = getppid(); pid > 1; pid = parent_of_process(pid)) {
    const std::string name = process_name(pid);
    if (name == "dlrun") return;
    if (!name.starts_with("mpirun") && !name.starts_with("mpiexec") && !name.starts_with("orte") &&
        !name.starts_with("prte"))
      continue;
    std::array<cpu_set_t, 8> granted{};
    if (sched_getaffinity(pid, sizeof granted, granted.data()) == 0)
      sched_setaffinity(0, sizeof granted, granted.data());
    return;
  }
}

}  // namespace dlrun
