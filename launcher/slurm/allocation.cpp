#include "slurm/allocation.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <map>
#include <set>
#include <vector>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "hosts/host_entry.hpp"
#include "hosts/host_list.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

// Slurm numbers the batch, extern and interactive steps from here up.
constexpr std::int64_t kFirstSpecialStep = 0xfffffff0;

Error malformed(std::string_view variable, std::string_view problem) {
  return {format("{}: {}", variable, problem),
          "Slurm sets this variable; see whether a script has changed it, or name the hosts with -H"};
}

// "2(x3),1" is 2, 2, 2, 1.
std::optional<std::vector<int>> expand_counts(std::string_view text) {
  std::vector<int> counts;
  for (std::string_view item : split(text, ',')) {
    std::optional<int> repeats = 1;
    if (const auto open = item.find("(x"); open != std::string_view::npos && item.ends_with(')')) {
      const int room = kMaxHosts - static_cast<int>(counts.size());
      repeats = parse_in_range(item.substr(open + 2, item.size() - open - 3), 1, room);
      item = item.substr(0, open);
    }
    const auto count = parse_in_range(item, 0, kMaxRanks);
    if (!count || !repeats) return std::nullopt;
    counts.insert(counts.end(), static_cast<std::size_t>(*repeats), *count);
  }
  return counts;
}

Result<std::vector<Host>> read_hosts(const Environment& environment, const std::string& variable) {
  const auto names = expand_host_list(lookup(environment, variable).value_or(""));
  if (!names) return malformed(variable, names.error().message);
  if (names->empty()) return malformed(variable, "names no node");
  std::vector<Host> hosts;
  for (const auto& name : *names) {
    if (const auto valid = check_host_name(name); !valid) return malformed(variable, valid.error().message);
    hosts.push_back({.name = name, .origin = variable});
  }
  return hosts;
}

Result<> add_tasks(std::vector<Host>& hosts, const Environment& environment, const std::string& variable) {
  const auto text = lookup(environment, variable);
  if (!text) return Done{};
  const auto counts = expand_counts(*text);
  if (!counts) return malformed(variable, format("{} is not a list of counts such as 2(x3),1", quote(*text)));
  if (counts->size() > hosts.size()) {
    return malformed(variable, format("{} has counts for {} nodes, but {} names {}", quote(*text), counts->size(),
                                      hosts.front().origin, hosts.size()));
  }
  // A shorter list is a step's: srun overwrites the job's.
  if (counts->size() < hosts.size()) return Done{};
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    if ((*counts)[index] > 0) hosts[index].tasks = (*counts)[index];
  }
  return Done{};
}

Result<std::vector<Host>> read_nodes(const Environment& environment, const std::string& list_variable,
                                     const std::string& tasks_variable) {
  auto hosts = read_hosts(environment, list_variable);
  if (!hosts) return hosts;
  if (const auto added = add_tasks(*hosts, environment, tasks_variable); !added) return added.error();
  return hosts;
}

Result<std::vector<Host>> read_allocation(const Environment& environment) {
  const int components = described_components(environment);
  if (components == 0) return read_nodes(environment, "SLURM_JOB_NODELIST", "SLURM_TASKS_PER_NODE");
  std::vector<Host> all;
  for (int component = 0; component < components; ++component) {
    auto hosts = read_nodes(environment, component_variable("SLURM_JOB_NODELIST", component),
                            component_variable("SLURM_TASKS_PER_NODE", component));
    if (!hosts) return hosts;
    for (auto& host : *hosts) {
      host.component = component;
      all.push_back(std::move(host));
    }
  }
  return all;
}

bool has_step_variables(const Environment& environment) {
  const auto step = parse_natural(lookup(environment, "SLURM_STEP_ID").value_or(""));
  return step && *step < kFirstSpecialStep && lookup(environment, "SLURM_STEP_NODELIST");
}

// A job that is submitted from inside a step inherits that step's variables. They are taken for leftovers, and the
// allocation is returned, unless they agree with those that Slurm sets anew for every job.
Result<std::vector<Host>> narrow_to_step(const std::vector<Host>& allocation, const Environment& environment) {
  auto step = read_nodes(environment, "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE");
  if (!step) return step;
  if (const auto count = lookup(environment, "SLURM_NNODES"); count && *count != std::to_string(step->size())) {
    return allocation;
  }
  std::map<std::string_view, int> components;
  for (const auto& host : allocation) components.emplace(host.name, host.component);
  for (auto& host : *step) {
    const auto found = components.find(host.name);
    if (found == components.end()) return allocation;
    host.component = found->second;
  }
  return step;
}

void drop_repeats(std::vector<Host>& hosts) {
  std::set<std::string> seen;
  std::erase_if(hosts, [&](const Host& host) { return !seen.insert(host.name).second; });
}

// Only a batch script is told what the job holds, and only for its own node. SLURM_GPUS_PER_NODE is a request, which
// --exclusive may exceed, so it counts only where that node bears it out.
Result<> add_gpu_counts(std::vector<Host>& hosts, const Environment& environment) {
  const auto text = lookup(environment, "SLURM_GPUS_ON_NODE");
  if (!text || has_step_variables(environment) || lookup(environment, "SLURM_SHARDS_ON_NODE")) return Done{};
  const auto count = parse_in_range(*text, 0, kMaxWorkersPerNode);
  if (!count) return malformed("SLURM_GPUS_ON_NODE", format("{} is not a number of GPUs", quote(*text)));
  const std::string request = lookup(environment, "SLURM_GPUS_PER_NODE").value_or("");
  const bool same_everywhere = split(request, ':').back() == *text;
  const auto own_node = lookup(environment, "SLURMD_NODENAME");
  for (auto& host : hosts) {
    if (host.name == own_node || (same_everywhere && host.component == 0)) host.gpu_count = count;
  }
  return Done{};
}

}  // namespace

std::string component_variable(std::string_view name, int component) {
  return format("{}_HET_GROUP_{}", name, component);
}

int described_components(const Environment& environment) {
  // SLURM_HET_SIZE alone would mislead: srun sets it without describing the components, and jobs inherit it.
  const auto own_job = lookup(environment, "SLURM_JOB_ID");
  bool is_ours = false;
  int count = 0;
  while (const auto job = lookup(environment, component_variable("SLURM_JOB_ID", count))) {
    if (job == own_job) is_ours = true;
    ++count;
  }
  const auto size = parse_in_range(lookup(environment, "SLURM_HET_SIZE").value_or(""), 1, kMaxHosts);
  if (size && !has_step_variables(environment)) count = std::min(count, *size);
  return is_ours ? count : 0;
}

Result<std::optional<HostSet>> slurm_hosts(const Environment& environment, SlurmScope scope) {
  const auto job = lookup(environment, "SLURM_JOB_ID");
  if (!job) return std::optional<HostSet>{};
  if (!parse_natural(*job)) return malformed("SLURM_JOB_ID", format("{} is not a job's number", quote(*job)));
  // An ssh session on a node may be given the job's number and nothing else.
  if (!lookup(environment, "SLURM_JOB_NODELIST") && described_components(environment) == 0)
    return std::optional<HostSet>{};

  auto hosts = read_allocation(environment);
  if (hosts && scope == SlurmScope::kStep && has_step_variables(environment)) {
    hosts = narrow_to_step(*hosts, environment);
  }
  if (!hosts) return hosts.error();
  drop_repeats(*hosts);
  if (const auto added = add_gpu_counts(*hosts, environment); !added) return added.error();

  HostSet result{.source = "slurm", .hosts = std::move(*hosts)};
  if (const auto text = lookup(environment, "SLURM_JOB_END_TIME")) {
    const auto seconds = parse_natural(*text);
    if (!seconds) return malformed("SLURM_JOB_END_TIME", format("{} is not a number of seconds", quote(*text)));
    if (*seconds > 0) result.end_time = seconds;
  }
  return std::optional{std::move(result)};
}

std::optional<std::string> own_step(const Environment& environment) {
  // A job that was submitted from a step inherits its variables, but its task is a batch script.
  if (!has_step_variables(environment) || find_batch_shell(environment)) return std::nullopt;
  return lookup(environment, "SLURM_STEP_ID");
}

std::optional<pid_t> find_batch_shell(const Environment& environment) {
  const auto task = parse_in_range(lookup(environment, "SLURM_TASK_PID").value_or(""), 1, INT_MAX);
  const auto job = lookup(environment, "SLURM_JOB_ID");
  // slurmstepd names its step in its title.
  const std::string title = task && job ? read_process_file(parent_of_process(*task), "cmdline") : "";
  return title.starts_with(format("slurmstepd: [{}.batch]", job.value_or(""))) ? task : std::nullopt;
}

std::optional<StepTask> own_step_task(const Environment& environment) {
  if (!has_step_variables(environment) || !lookup(environment, "SLURM_TASK_PID")) return std::nullopt;
  const auto count = parse_in_range(lookup(environment, "SLURM_STEP_NUM_TASKS").value_or(""), 2, kMaxRanks);
  if (!count) return std::nullopt;
  const auto index = parse_in_range(lookup(environment, "SLURM_PROCID").value_or(""), 0, *count - 1);
  if (!index || (*index == 0 && lookup(environment, "SLURM_PTY_PORT"))) return std::nullopt;
  return StepTask{*index, *count};
}

bool slurm_is_configured(const Environment& environment) {
  const auto srun = find_executable("srun", environment);
  if (!srun) return false;
  // A site's own build knows where its configuration is. A distribution's is often installed with none.
  if (*srun != "/usr/bin/srun" && *srun != "/bin/srun") return true;
  if (lookup(environment, "SLURM_CONF") || lookup(environment, "SLURM_CONF_SERVER")) return true;
  const auto files = {"/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"};
  return std::any_of(files.begin(), files.end(), [](const char* path) { return check_file(path, R_OK) == 0; });
}

}  // namespace dlrun
