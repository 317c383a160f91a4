#include "cli/resolve.hpp"

#include <algorithm>
#include <climits>
#include <numeric>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "cli/container_choice.hpp"
#include "cli/host_choice.hpp"
#include "cli/job_spec.hpp"
#include "cli/join_choice.hpp"
#include "devices/masks.hpp"
#include "launch/report_file.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "slurm/allocation.hpp"
#include "slurm/requeue.hpp"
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

// Keeps the job to the GPUs that the user's mask or step has of Slurm's grant, and settles how it gets on with the
// user's other runs. Call it once the hosts are chosen.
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

Result<int> read_fan_out(const Environment& environment) {
  const auto text = lookup(environment, "DLRUN_FAN_OUT");
  if (!text) return kDefaultFanOut;
  if (const auto fan_out = parse_in_range(*text, 2, kMaxHosts)) return *fan_out;
  return Error{format("DLRUN_FAN_OUT cannot be {}", quote(*text)),
               format("give a whole number from 2 to {}, or unset it", kMaxHosts)};
}

void note_what_is_unusual(const Request& request, const HostChoice& choice, const Environment& environment,
                          std::vector<Note>& notes) {
  const auto note_unused = [&](bool unused, std::string_view flag) {
    if (!unused) return;
    notes.push_back(
        {Verbosity::kNormal, format("{} has no effect, as the job runs --via {}", flag, name_of(choice.via))});
  };
  note_unused(!request.slurm_arguments.empty() && choice.via != Via::kSrun, "--slurm-arg");
  note_unused(request.ssh_command && choice.via != Via::kSsh, "--ssh");
  note_unused(request.remote_dlrun && choice.via == Via::kLocal, "--remote-dlrun");
  note_unused(request.join.secret_file && choice.via != Via::kJoin, "--secret-file");
  if (choice.via == Via::kSsh && environment.contains("SLURM_JOB_ID")) {
    notes.push_back(
        {Verbosity::kNormal, "the nodes are reached by ssh, so the Slurm job's grant of GPUs and CPUs may not apply"});
  }
  if (const Recovery& recovery = request.recovery;
      recovery.max_restarts == 0 && (recovery.spares > 0 || (recovery.min_nodes && choice.via != Via::kJoin))) {
    notes.push_back({Verbosity::kNormal, "going on after the loss of a node takes a restart, so add --max-restarts"});
  }
  if (choice.allocate && !request.via && request.action != Request::Action::kDryRun &&
      !slurm_is_configured(environment)) {
    notes.push_back({Verbosity::kQuiet,
                     format("{} is for srun, but Slurm does not seem to be set up here; this machine's GPUs take -g",
                            quote(request.slurm_arguments.at(0)))});
  }
  if (request.simulate && request.action == Request::Action::kLaunch) {
    const auto gpus = request.shape.gpus_per_node;
    notes.push_back(
        {Verbosity::kNormal, format("simulating {}{} on this machine", count_of(std::ssize(choice.hosts.hosts), "node"),
                                    gpus ? format(" with {} each", count_of(*gpus, "GPU")) : "")});
  }
}

// As under torchrun, the store is at the master's address and port. Where the nodes have joined, dlrun knows an address
// that all of them reach. A c10d endpoint keeps its port for as long as nodes may come.
void settle_master(const JoinOptions& options, const std::optional<RendezvousOptions>& rendezvous, JobSpec& job) {
  std::optional<int>& port = job.frameworks.master_port;
  if (!options.is_dynamic && !options.standalone) {
    const auto address = options.endpoint_host ? options.endpoint_host : options.master_address;
    if (address && !rendezvous) job.overrides.emplace("MASTER_ADDR", *address);
    if (options.endpoint_port.value_or(0) != 0) port = options.endpoint_port;
    if (rendezvous && rendezvous->self.node_rank && rendezvous->ports.size() == 1) port = rendezvous->ports[0];
  }
  if (options.is_dynamic && rendezvous && rendezvous->stays_open && !rendezvous->by_exchange &&
      port == rendezvous->ports.at(0))
    port.reset();
  if (const auto chosen = lookup(job.overrides, "MASTER_PORT")) port = parse_in_range(*chosen, 1, USHRT_MAX);
}

std::optional<Error> obstacle_to_detaching(const Launch& launch, const std::optional<OuterLauncher>& outer,
                                           const Environment& environment) {
  if (outer) {
    return Error{format("a job that {0} has started cannot be detached, as {0} would end it", outer->name),
                 format("start dlrun without {}", outer->name)};
  }
  if (find_batch_shell(environment)) {
    return Error{"a job in a batch script cannot be detached, as Slurm would end it with the script",
                 "it needs no terminal, and its output is in the script's"};
  }
  if (launch.rendezvous) {
    return Error{"a job whose nodes have joined cannot be detached, as each has a dlrun of its own",
                 "start it from one host with --hostfile, or run each dlrun under nohup"};
  }
  const std::string report = launch.report_path.value_or("");
  if (report.starts_with("/dev/std") || report.starts_with("/dev/fd/") || report == "/dev/tty") {
    return Error{format("a job with --report {} cannot be detached, as it would lose that stream", report),
                 "give --report a file, or use dlrun-ctl report"};
  }
  return std::nullopt;
}

// A scheduler's job ends with the host of its script, and nothing of it must go on.
void settle_succession(Launch& launch) {
  JobSettings& settings = launch.settings;
  if (const auto& rendezvous = launch.rendezvous) {
    const bool can_spare_leader = rendezvous->min_nodes < rendezvous->max_nodes || rendezvous->recovery.spares > 0;
    settings.has_successors = !rendezvous->self.task && can_spare_leader && rendezvous->recovery.max_restarts > 0;
    settings.head_host = rendezvous->self.host;
    return;
  }
  const bool is_by_ssh = launch.transport.via == Via::kSsh && !settings.one_machine;
  const bool is_free = is_by_ssh && (launch.source == "hosts" || launch.source == "hostfile");
  const auto own = std::ranges::find(launch.ways, Via::kLocal);
  settings.has_successors = is_free && settings.job.recovery.max_restarts > 0;
  settings.may_move = is_free && own == launch.ways.end() && !launch.detaching.obstacle;
  settings.head_host = own == launch.ways.end() ? own_host_name() : settings.hosts[own - launch.ways.begin()].name;
}

}  // namespace

Result<Launch> resolve_launch(const Request& request, const std::optional<OuterLauncher>& outer,
                              const Environment& environment, std::vector<Note>& notes) {
  auto job = make_job_spec(request, environment, notes);
  if (!job) return job.error();
  auto rendezvous = choose_rendezvous(request, *job, outer, environment, notes);
  if (!rendezvous) return rendezvous.error();
  if (*rendezvous && !job->sync.directory.empty()) {
    return Error{"--sync cannot be used where each node runs a dlrun of its own",
                 "run one dlrun, in the allocation or with a host list, or bring the code to the nodes first"};
  }
  auto choice = *rendezvous ? HostChoice{expected_hosts(**rendezvous, outer), Via::kJoin}
                            : choose_hosts(request, environment, notes);
  if (!choice) return choice.error();
  settle_master(request.join, *rendezvous, *job);
  const auto fan_out = read_fan_out(environment);
  if (!fan_out) return fan_out.error();
  note_what_is_unusual(request, *choice, environment, notes);

  Launch launch{.source = choice->hosts.source,
                .end_time = choice->hosts.end_time,
                .settings = {.hosts = std::move(choice->hosts.hosts),
                             .shape = request.shape,
                             .job = std::move(*job),
                             .interfaces = request.interfaces,
                             .timeouts = request.timeouts,
                             .nodes = choice->nodes},
                .transport = {.via = choice->via,
                              .allocate = choice->allocate,
                              .slurm_arguments = request.slurm_arguments,
                              .remote_dlrun = request.remote_dlrun,
                              .fan_out = *fan_out},
                .style = request.style,
                .rendezvous = std::move(*rendezvous)};
  if (request.recovery.max_restarts > 0 || request.recovery.min_nodes) {
    // Long enough for the head to fence the node, and then to wait for it.
    launch.settings.timeouts.rejoin = 4 * request.timeouts.node + request.timeouts.start + kMinute;
  }
  if (request.report_path) {
    launch.report_path =
        request.report_path->find('/') == std::string::npos ? "./" + *request.report_path : *request.report_path;
    if (auto writable = check_report_path(*launch.report_path, launch.settings.job.output.directory); !writable)
      return writable.error();
  }
  launch.detaching = {request.detaches && request.action == Request::Action::kLaunch,
                      obstacle_to_detaching(launch, outer, environment)};
  if (launch.detaching.at_start && launch.detaching.obstacle) return *launch.detaching.obstacle;
  if ((request.recovery.requeue || request.frameworks.requeues_itself) && request.action != Request::Action::kDryRun) {
    const auto warning = check_requeue(request.timeouts.grace, environment);
    if (!warning) return warning.error();
    if (!warning->empty()) notes.push_back({Verbosity::kQuiet, *warning});
  }
  if (request.ssh_command) launch.transport.ssh_command = *request.ssh_command;
  launch.ways = choose_ways(launch.settings.hosts, choice->via);
  launch.settings.one_machine = is_one_machine(launch.ways);
  settle_succession(launch);
  const auto limits_export = [](const std::string& option) { return option.starts_with("--export"); };
  launch.settings.job.user.via_srun =
      choice->via == Via::kSrun && std::ranges::none_of(request.slurm_arguments, limits_export);
  // Slurm also signals an agent that dlrun has forked inside a step.
  const bool is_in_step = launch.settings.one_machine && environment.contains("SLURM_STEP_ID");
  launch.settings.under_slurm =
      choice->via == Via::kSrun || is_in_step || (launch.rendezvous && outer && outer->name == "srun");
  if (auto chosen = choose_container(request, environment, launch, notes); !chosen) return chosen.error();
  if (auto settled = settle_gpus(request, environment, launch, notes); !settled) return settled.error();
  // Nodes that share this machine would all be bound to the same cores.
  auto& cpu_bind = launch.settings.job.binding.cpus;
  const bool pretends = request.simulate || std::count(launch.ways.begin(), launch.ways.end(), Via::kLocal) > 1;
  const bool described = request.action == Request::Action::kDryRun && lookup(environment, "HWLOC_XMLFILE");
  if (!cpu_bind && pretends && !described) cpu_bind = CpuBind::kNone;
  return launch;
}

}  // namespace dlrun
