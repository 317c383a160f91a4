#include "cli/gpu_choice.hpp"

#include <algorithm>
#include <climits>
#include <numeric>

#include "base/format.hpp"
#include "base/text.hpp"
#include "devices/masks.hpp"
#include "os/processes.hpp"
#include "slurm/allocation.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

using Ids = std::vector<std::string>;

std::vector<int> first_positions(std::size_t count) {
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

// Absent unless the grant has them all.
std::optional<std::vector<int>> find_ids(const Ids& grant, const Ids& ids) {
  std::vector<int> positions;
  for (const auto& id : ids) {
    const auto found = std::ranges::find(grant, id);
    if (found == grant.end()) return std::nullopt;
    positions.push_back(static_cast<int>(found - grant.begin()));
  }
  return positions;
}

Ids first_numbers(std::size_t count) {
  Ids numbers;
  for (const int position : first_positions(count)) numbers.push_back(std::to_string(position));
  return numbers;
}

// For a mask that leads out of the grant. A script that says 0,1 where Slurm has granted 4-7 means its own first two,
// and one that says 0-7 means all that it has.
std::optional<std::vector<int>> read_as_positions(const Ids& grant, const Ids& ids) {
  if (ids == first_numbers(ids.size()) || ids.front().starts_with("GPU-") || ids.front().starts_with("MIG-"))
    return first_positions(ids.size());
  return find_ids(ids, grant) ? first_positions(grant.size()) : find_ids(first_numbers(grant.size()), ids);
}

// The mask that Slurm gave the batch script or the task, before any line of it ran. A device cgroup makes its numbers
// differ from `granted`. The task may have changed some of its variables on the way to dlrun, as env does.
std::optional<std::string> original_mask(const Environment& environment, const std::string& granted) {
  const auto task = parse_in_range(lookup(environment, "SLURM_TASK_PID").value_or(""), 1, INT_MAX);
  const std::string variables = task ? read_process_file(*task, "environ") : "";
  for (const std::string_view entry : split(variables, '\0')) {
    const auto parts = split(entry, '=');
    if (parts.size() == 2 && std::ranges::count(kSlurmMasks, parts[0]) > 0 &&
        parse_gpu_mask(parts[1]).size() == parse_gpu_mask(granted).size())
      return std::string(parts[1]);
  }
  return std::nullopt;
}

// Returns whether the user has chosen GPUs with a mask.
Result<bool> follow_mask(const Environment& environment, bool is_local, Launch& launch, std::vector<Note>& notes) {
  JobSpec& job = launch.settings.job;
  const auto step = lookup(environment, "SLURM_STEP_GPUS");
  const auto granted = own_step(environment) ? step : lookup(environment, "SLURM_JOB_GPUS");
  const auto pass_on = [&](const char* name) {
    const auto mask = environment.find(name);
    return mask != environment.end() && job.overrides.emplace(name, mask->second).second;
  };
  // Slurm does not set this one, and it counts within the others.
  bool has_mask = pass_on(kHipMask);
  if (!granted) {
    const bool slurm_has_none = std::ranges::none_of(launch.settings.hosts, [](auto& it) { return it.gpu_count > 0; });
    for (const char* name : kSlurmMasks) has_mask |= slurm_has_none && pass_on(name);
    return has_mask;
  }

  const auto original = original_mask(environment, *granted);
  const Ids grant = parse_gpu_mask(original.value_or(*granted));
  for (const char* name : kSlurmMasks) {
    const auto mask = environment.find(name);
    if (mask == environment.end()) continue;
    const Ids ids = parse_gpu_mask(mask->second);
    if (ids == grant) continue;
    const bool is_by_uuid = mask->second.starts_with("GPU-") || mask->second.starts_with("MIG-");
    if ((is_by_uuid && launch.settings.hosts.size() == 1) || (is_local && !original)) return pass_on(name);
    const auto named = find_ids(grant, ids);
    const auto positions = named ? named : read_as_positions(grant, ids);
    const std::string setting = format("{}={}", name, printable(mask->second));
    const bool has_repeat = ids.empty() && !parse_gpu_mask(split(mask->second, ',')[0]).empty();
    if (!positions || has_repeat) {
      return Error{
          format("{} {}; this Slurm job has {} here", setting,
                 has_repeat ? "repeats a GPU" : "names a GPU that is not granted", printable(join(grant, ","))),
          "name some of those, or leave the variable as Slurm has set it"};
    }
    if (!original && positions == first_positions(grant.size())) continue;  // A device cgroup has renumbered them.
    const std::string selected = select_positions(join(grant, ","), *positions);
    if (!named && original && ids.size() < grant.size()) {
      notes.push_back({Verbosity::kNormal, format("this Slurm job has GPUs {} here, so {} is taken to mean {}",
                                                  printable(*original), setting, printable(selected))});
    }
    if (!is_local) job.gpus.positions = positions;
    for (const char* alike : kSlurmMasks) {
      if (is_local && environment.contains(alike)) job.overrides.emplace(alike, selected);
    }
    return ids.size() < grant.size();
  }
  return has_mask;
}

// dlrun's own step gets all of the job's GPUs, also when it is started from a step that has fewer.
void follow_step(const Environment& environment, Launch& launch) {
  const Ids own = parse_gpu_mask(lookup(environment, "SLURM_STEP_GPUS").value_or(""));
  const auto step = slurm_hosts(environment, SlurmScope::kStep);
  const auto& hosts = launch.settings.hosts;
  const auto here = std::ranges::find(hosts, lookup(environment, "SLURMD_NODENAME").value_or(""), &Host::name);
  if (!own_step(environment) || !step || !*step || (*step)->hosts.size() < hosts.size() || here == hosts.end()) return;
  if (own.empty() || std::ssize(own) >= here->gpu_count.value_or(0)) return;
  const auto in_job = find_ids(parse_gpu_mask(lookup(environment, "SLURM_JOB_GPUS").value_or("")), own)
                          .value_or(first_positions(own.size()));
  auto& positions = launch.settings.job.gpus.positions;
  std::vector<int> combined;
  for (const int position : positions.value_or(first_positions(own.size()))) {
    if (position < std::ssize(in_job)) combined.push_back(in_job[position]);
  }
  positions = combined;
}

bool names_devices(const Request& request, const JobSpec& job) {
  return join(request.includes, "").find(':') != std::string::npos ||
         join(request.excludes, "").find(':') != std::string::npos ||
         std::ranges::any_of(job.overrides, [](const auto& variable) { return is_device_mask(variable.first); });
}

}  // namespace

Result<> settle_gpus(const Request& request, const Environment& environment, Launch& launch, std::vector<Note>& notes) {
  GpuOptions& gpus = launch.settings.job.gpus;
  const auto slurm_job = lookup(environment, "SLURM_JOB_ID");
  const bool by_srun = launch.transport.via == Via::kSrun && !launch.transport.allocate;
  const bool stays_in_step = launch.transport.via == Via::kLocal && launch.source == "slurm";
  bool is_explicit = names_devices(request, launch.settings.job);
  // A login node's mask is about its own GPUs.
  if ((by_srun || stays_in_step) && environment.contains("SLURMD_NODENAME")) {
    const auto has_mask = follow_mask(environment, stays_in_step, launch, notes);
    if (!has_mask) return has_mask.error();
    is_explicit |= *has_mask;
    if (by_srun) follow_step(environment, launch);
  }
  for (Host& host : launch.settings.hosts) {
    if (!gpus.positions || !host.gpu_count) continue;
    host.gpu_count = std::ranges::count_if(*gpus.positions, [&](int position) { return position < host.gpu_count; });
  }

  // A job that a worker starts may use that worker's GPUs, which are not free until it has ended.
  const auto outer_job = lookup(environment, "DLRUN_JOB_ID");
  gpus.group = lookup(environment, "DLRUN_SHARE_GROUP").value_or("") + " " + outer_job.value_or("");
  gpus.grant = launch.transport.allocate ? launch.settings.job.id : slurm_job.value_or("");
  is_explicit |= own_step(environment) && environment.contains("SLURM_OVERLAP");
  const bool pretends = request.simulate || std::ranges::count(launch.ways, Via::kLocal) > 1;
  gpus.sharing = request.overlaps || pretends              ? Sharing::kOverlaps
                 : slurm_job && !is_explicit && !outer_job ? Sharing::kWaits
                                                           : Sharing::kShares;
  return Done{};
}

}  // namespace dlrun
