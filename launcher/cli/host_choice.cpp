#include "cli/host_choice.hpp"

#include <algorithm>
#include <map>

#include "agent/machine_probe.hpp"
#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "cli/live_nodes.hpp"
#include "controller/node_selection.hpp"
#include "hosts/filter.hpp"
#include "hosts/hostfile.hpp"
#include "hosts/schedulers.hpp"
#include "hosts/text_file.hpp"
#include "os/paths.hpp"
#include "slurm/allocation.hpp"
#include "slurm/job_info.hpp"

namespace dlrun {
namespace {

Result<HostChoice> make_up_hosts(const Request& request, bool allocate) {
  const int count = request.shape.implied_nodes().value_or(1) + request.recovery.spares;
  if (count > kMaxHosts)
    return Error{format("the job needs {} nodes; the limit is {}", count, kMaxHosts), "lower -N, -n or --spares"};
  HostChoice choice{{allocate ? "slurm" : "simulate"}, allocate ? Via::kSrun : Via::kLocal, allocate};
  for (int index = 0; index < count; ++index) {
    choice.hosts.hosts.push_back(allocate ? Host{.gpu_count = request.shape.gpus_per_node}
                                          : Host{format("sim{}", index), "--simulate"});
  }
  return choice;
}

// Named hosts are reached with srun only if the Slurm job holds them all.
Result<HostChoice> use_named_hosts(Result<HostSet> named, const Request& request, const Environment& environment) {
  if (!named) return named.error();
  HostChoice choice{std::move(*named), request.via.value_or(Via::kSrun)};
  if (choice.via != Via::kSrun) return choice;

  const auto allocation = slurm_hosts(environment, SlurmScope::kAllocation);
  if (!allocation) return allocation.error();
  std::map<std::string, int> components;
  for (const auto& host : allocation->value_or(HostSet()).hosts) components[host.name] = host.component;
  for (auto& host : choice.hosts.hosts) {
    const auto found = components.find(host.name);
    if (found != components.end() && host.user.empty() && !host.port) {
      host.component = found->second;
    } else if (!request.via) {
      choice.via = Via::kSsh;
    } else if (*allocation) {
      return Error{format("{}: srun cannot reach {}, which is not a node of this Slurm job", host.origin, host.name),
                   "spell it as Slurm does, without a login or port, or use --via ssh"};
    }
  }
  return choice;
}

// A step on fewer nodes than the user asks for, such as an interactive shell's, gives way to the allocation.
Result<std::optional<HostSet>> slurm_step_or_job(const Request& request, const Environment& environment) {
  auto step = slurm_hosts(environment, SlurmScope::kStep);
  if (!step || !*step || std::ssize((*step)->hosts) >= request.shape.implied_nodes().value_or(0)) return step;
  return slurm_hosts(environment, SlurmScope::kAllocation);
}

bool wants_allocation(const Request& request, const Environment& environment) {
  if (request.via) return request.via == Via::kSrun;
  if (!request.slurm_arguments.empty()) return true;
  const bool several_nodes = request.shape.implied_nodes().value_or(1) > 1;
  if ((!several_nodes && !request.shape.gpus_per_node) || !slurm_is_configured(environment)) return false;
  if (several_nodes) return true;
  const auto machine = probe_machine(environment, BindOptions(), false, own_host_name(), request.timeouts.start);
  return !machine || machine->gpus.empty();
}

Result<HostChoice> find_offer(const Request& request, const Environment& environment) {
  if (request.simulate) return make_up_hosts(request, false);
  if (request.names_hosts())
    return use_named_hosts(request.hostfile ? read_hostfile(*request.hostfile) : parse_host_option(request.hosts),
                           request, environment);
  if (request.via != Via::kLocal) {
    const auto slurm = slurm_step_or_job(request, environment);
    if (!slurm) return slurm.error();
    if (const auto& hosts = *slurm) {
      // A new step would get all that the job has on the node. And a container seldom has srun.
      const bool stays_here =
          hosts->hosts.size() == 1 && hosts->hosts[0].name == lookup(environment, "SLURMD_NODENAME") &&
          ((own_step(environment) && request.slurm_arguments.empty()) || !find_executable("srun", environment));
      return HostChoice{*hosts, request.via.value_or(stays_here ? Via::kLocal : Via::kSrun)};
    }
    for (const auto source : {pbs_hosts, lsf_hosts, sge_hosts}) {
      const auto offer = source(environment);
      if (!offer) return offer.error();
      if (const auto& hosts = *offer) return HostChoice{*hosts, request.via.value_or(Via::kSsh)};
    }
    // Kubeflow's MPI operator names its hostfile in this way.
    for (const char* variable : {"OMPI_MCA_orte_default_hostfile", "HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"}) {
      const auto path = lookup(environment, variable);
      if (!path || *path == "none" || environment.contains("DLRUN_JOB_ID")) continue;
      auto named = read_hostfile(*path);
      return named ? use_named_hosts(std::move(named), request, environment) : located(variable, named.error());
    }
    if (wants_allocation(request, environment)) return make_up_hosts(request, true);
  }
  // DeepSpeed's users write --include localhost:0,1.
  const bool says_localhost =
      join(request.includes, "").starts_with("localhost") || join(request.excludes, "").starts_with("localhost");
  return HostChoice{{"local", {{says_localhost ? "localhost" : own_host_name(), "this machine"}}}};
}

// -n alone fills each node's GPUs in turn. But a count that equals the scheduler's tasks, or the hosts that were named
// without slots, is meant to put one worker on each of those.
void place_as_mpirun_would(HostSet& set, const Request& request) {
  const Shape& shape = request.shape;
  if (!shape.workers || shape.per_node() || shape.counted || shape.gpus_per_worker || request.recovery.spares > 0)
    return;
  const bool is_named = set.source == "hosts" || set.source == "hostfile";
  const auto places_on = [&](const Host& host) {
    return is_named ? (host.slots || host.max_slots ? 0 : 1) : host.tasks.value_or(0);
  };
  std::int64_t places = 0;
  for (const auto& host : set.hosts) {
    if (places_on(host) == 0) return;
    places += places_on(host);
  }
  if (places != *shape.workers) return;
  for (auto& host : set.hosts) host.workers = places_on(host);
}

// Frameworks take rank 0 for the writer, so the writer's host must come first.
Result<> move_to_front(const std::string& name, HostChoice& choice) {
  auto& hosts = choice.hosts.hosts;
  if (choice.allocate) {
    return Error{format("--writer names the host {}, but Slurm has yet to allocate the nodes", quote(name)),
                 "run dlrun under sbatch or salloc, or name a rank"};
  }
  const auto found =
      std::find_if(hosts.begin(), hosts.end(), [&](const Host& host) { return to_lower(host.name) == to_lower(name); });
  if (found == hosts.end()) {
    std::vector<std::string> names;
    for (const auto& host : hosts) names.push_back(host.name);
    return Error{format("--writer {} is neither a rank nor one of the hosts: {}", quote(name), join_briefly(names)),
                 "spell the host as it is listed here"};
  }
  std::rotate(hosts.begin(), found, std::next(found));
  return Done{};
}

}  // namespace

Result<HostChoice> choose_hosts(const Request& request, const Environment& environment, std::vector<Note>& notes) {
  auto choice = find_offer(request, environment);
  if (!choice) return choice;
  if (choice->via == Via::kSrun && !choice->allocate && slurm_is_configured(environment)) {
    const std::string program = parent_of(own_executable()) + "/dlrun-slurm-info";
    std::string note;
    choice->hosts = add_job_info(std::move(choice->hosts), environment, program, note);
    notes.push_back({Verbosity::kVerbose, note});
  }
  auto filtered = filter_hosts(std::move(choice->hosts), request.includes, request.excludes);
  if (!filtered) return filtered.error();
  choice->hosts = std::move(*filtered);
  std::optional<NodeLoads> loads;
  if (choice->via == Via::kSrun && !choice->allocate && request.action == Request::Action::kLaunch &&
      !request.overlaps) {
    loads.emplace(environment);
    // Per-node checkpoints need the same nodes in the same order.
    if (!request.names_hosts() && !request.output.per_node && !request.join.master_address &&
        !request.join.endpoint_host &&
        std::ssize(choice->hosts.hosts) > request.shape.implied_nodes().value_or(request.shape.workers ? 0 : kMaxHosts))
      loads->prefer_free(choice->hosts.hosts, request.shape);
  }
  if (auto moved = request.writer_host ? move_to_front(*request.writer_host, *choice) : Done{}; !moved)
    return moved.error();
  auto selected = select_with_spares(std::move(choice->hosts), request.shape, request.recovery);
  if (!selected) return selected.error();
  choice->hosts = std::move(selected->set);
  choice->nodes = selected->nodes;
  place_as_mpirun_would(choice->hosts, request);
  if (loads) loads->add(choice->hosts.hosts, request.shape);
  loads.reset();
  if (choice->via == Via::kSrun && !choice->allocate && request.action == Request::Action::kLaunch &&
      !request.output.per_node) {
    keep_live_nodes(choice->hosts.hosts, request.recovery.min_nodes.value_or(choice->nodes), request.timeouts,
                    environment, notes);
  }
  return choice;
}

}  // namespace dlrun
