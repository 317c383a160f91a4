#include "cli/resolve.hpp"

#include <algorithm>
#include <climits>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "cli/gpu_choice.hpp"
#include "cli/host_choice.hpp"
#include "cli/job_spec.hpp"
#include "cli/join_choice.hpp"
#include "head/report.hpp"
#include "os/paths.hpp"
#include "slurm/allocation.hpp"
#include "slurm/requeue.hpp"

namespace dlrun {
namespace {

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
void settle_master(const JoinOptions& options, const std::optional<Meeting>& meeting, JobSpec& job) {
  std::optional<int>& port = job.frameworks.master_port;
  if (!options.is_dynamic && !options.standalone) {
    const auto address = options.endpoint_host ? options.endpoint_host : options.master_address;
    if (address && !meeting) job.overrides.emplace("MASTER_ADDR", *address);
    if (options.endpoint_port.value_or(0) != 0) port = options.endpoint_port;
    if (meeting && meeting->self.node_rank && meeting->ports.size() == 1) port = meeting->ports[0];
  }
  if (options.is_dynamic && meeting && meeting->stays_open && !meeting->by_exchange && port == meeting->ports.at(0))
    port.reset();
  if (const auto chosen = lookup(job.overrides, "MASTER_PORT")) port = parse_in_range(*chosen, 1, USHRT_MAX);
}

}  // namespace

Result<Launch> resolve_launch(const Request& request, const std::optional<OuterLauncher>& outer,
                              const Environment& environment, std::vector<Note>& notes) {
  auto job = make_job_spec(request, environment, notes);
  if (!job) return job.error();
  auto meeting = choose_meeting(request, *job, outer, environment, notes);
  if (!meeting) return meeting.error();
  auto choice =
      *meeting ? HostChoice{expected_hosts(**meeting, outer), Via::kJoin} : choose_hosts(request, environment, notes);
  if (!choice) return choice.error();
  settle_master(request.join, *meeting, *job);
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
                .meeting = std::move(*meeting)};
  if (request.recovery.max_restarts > 0 || request.recovery.min_nodes) {
    // Long enough for the launcher to fence the node, and then to wait for it.
    launch.settings.timeouts.rejoin = 4 * request.timeouts.node + request.timeouts.start + kMinute;
  }
  if (request.report_path) {
    launch.report_path =
        request.report_path->find('/') == std::string::npos ? "./" + *request.report_path : *request.report_path;
    if (auto writable = check_report_path(*launch.report_path, launch.settings.job.output.directory); !writable)
      return writable.error();
  }
  if ((request.recovery.requeue || request.frameworks.requeues_itself) && request.action != Request::Action::kDryRun) {
    const auto warning = check_requeue(request.timeouts.grace, environment);
    if (!warning) return warning.error();
    if (!warning->empty()) notes.push_back({Verbosity::kQuiet, *warning});
  }
  if (request.ssh_command) launch.transport.ssh_command = *request.ssh_command;
  launch.ways = choose_ways(launch.settings.hosts, choice->via);
  launch.settings.one_machine = is_one_machine(launch.ways);
  const auto limits_export = [](const std::string& option) { return option.starts_with("--export"); };
  launch.settings.job.user.via_srun =
      choice->via == Via::kSrun && std::ranges::none_of(request.slurm_arguments, limits_export);
  // Slurm also signals an agent that dlrun has forked inside a step.
  const bool is_in_step = launch.settings.one_machine && environment.contains("SLURM_STEP_ID");
  launch.settings.under_slurm =
      choice->via == Via::kSrun || is_in_step || (launch.meeting && outer && outer->name == "srun");
  if (auto settled = settle_gpus(request, environment, launch, notes); !settled) return settled.error();
  // Nodes that share this machine would all be bound to the same cores.
  auto& cpu_bind = launch.settings.job.binding.cpus;
  const bool pretends = request.simulate || std::count(launch.ways.begin(), launch.ways.end(), Via::kLocal) > 1;
  const bool described = request.action == Request::Action::kDryRun && lookup(environment, "HWLOC_XMLFILE");
  if (!cpu_bind && pretends && !described) cpu_bind = CpuBind::kNone;
  return launch;
}

}  // namespace dlrun
