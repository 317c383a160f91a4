#include "cli/host_choice.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "container/pyxis.hpp"
#include "controller/node_selection.hpp"
#include "hosts/filter.hpp"
#include "hosts/host_list.hpp"
#include "hosts/hostfile.hpp"
#include "hosts/schedulers.hpp"
#include "hosts/text_file.hpp"
#include "machine/discovery.hpp"
#include "net/secret.hpp"
#include "os/paths.hpp"
#include "os/sockets.hpp"
#include "slurm/allocation.hpp"
#include "slurm/job_info.hpp"
#include "slurm/queue.hpp"
#include "slurm/srun_command.hpp"

namespace dlrun {
namespace {

using Names = std::set<std::string, std::less<>>;

// Under --no-kill, Slurm takes a failed node out of the job, but not out of its variables. Empty if it does not tell.
Names nodes_of_job(const Environment& environment, Milliseconds limit) {
  const auto query =
      slurm_tool({"squeue", "--noheader", "--format=%N", "--jobs=" + lookup(environment, "SLURM_JOB_ID").value_or("")},
                 environment);
  if (!query) return {};
  Names names;
  const std::string output = run_tools({*query}, limit).front().output;
  for (const auto list : split_words(output)) {
    if (const auto expanded = expand_host_list(list)) names.insert(expanded->begin(), expanded->end());
  }
  return names;
}

Names nodes_that_answer(const std::vector<Host>& hosts, const Environment& environment, Milliseconds limit) {
  const Names allocated = nodes_of_job(environment, limit);
  std::map<int, std::vector<Host>> components;
  for (const auto& host : hosts) {
    if (allocated.empty() || allocated.contains(host.name)) components[host.component].push_back(host);
  }
  std::vector<Command> steps;
  for (auto& [component, members] : components) {
    auto step = srun_command({.hosts = std::move(members),
                              .job_name = "dlrun-ping",
                              .agent_command = {"/bin/sh", "-c", R"(echo "$SLURMD_NODENAME")"}},
                             environment);
    if (step) steps.push_back(std::move(*step));
  }
  Names names;
  for (const auto& result : run_tools(steps, limit)) {
    for (const auto word : split_words(result.output)) names.emplace(word);
  }
  return names;
}

}  // namespace

void keep_live_nodes(std::vector<Host>& hosts, int fewest, const Timeouts& timeouts, const Environment& environment,
                     std::vector<Note>& notes) {
  if (std::ssize(hosts) <= fewest || !lookup(environment, "SLURM_JOB_ID")) return;
  const Names alive = nodes_that_answer(hosts, environment, std::min(timeouts.node, timeouts.start / 2));
  std::vector<std::string> dead;
  for (const auto& host : hosts) {
    if (!alive.contains(host.name)) dead.push_back(host.name);
  }
  if (dead.empty() || std::ssize(hosts) - std::ssize(dead) < fewest) return;
  std::erase_if(hosts, [&](const Host& host) { return !alive.contains(host.name); });
  notes.push_back({Verbosity::kQuiet, format("Slurm cannot start a task on {}; the job goes on without {}",
                                             join_briefly(dead), dead.size() == 1 ? "it" : "them")});
}

namespace {

constexpr std::size_t kMostNodes = 128;  // Each takes a descriptor.

}  // namespace

// The prefix is followed by NODE/GPUS/NONCE.
NodeLoads::NodeLoads(const Environment& environment)
    : prefix_(format("dlrun-load/{}/{}/", geteuid(),
                     short_digest(lookup(environment, "DLRUN_SHARE_GROUP").value_or("") + " " +
                                  lookup(environment, "SLURM_JOB_ID").value_or("")))),
      lock_(lock_abstract_address(prefix_ + "lock")) {
  for (const auto& address : list_abstract_addresses(prefix_)) {
    const auto fields = split(std::string_view(address).substr(prefix_.size()), '/');
    if (fields.size() == 3 && call_own_user(address))
      loads_[std::string(fields[0])] += parse_in_range(fields[1], 0, kMaxWorkersPerNode).value_or(0);
  }
}

void NodeLoads::prefer_free(std::vector<Host>& hosts, const Shape& shape) const {
  if (loads_.empty()) return;
  const int workers = shape.per_node().value_or(shape.workers.value_or(kMaxWorkersPerNode));
  std::ranges::stable_sort(hosts, {}, [&](const Host& host) {
    const auto found = loads_.find(short_digest(host.name));
    const int load = found == loads_.end() ? 0 : found->second;
    const std::int64_t gpus = host.gpu_count.value_or(0);
    return load + std::min(gpus, std::int64_t{workers} * shape.gpus_per_worker.value_or(1)) <= gpus ? 0 : load;
  });
}

void NodeLoads::add(const std::vector<Host>& hosts, const Shape& shape) const {
  static std::vector<Descriptor> held;
  const auto plan = make_plan(hosts, shape, std::vector<Grant>(hosts.size()));
  if (!plan || plan->nodes.size() > kMostNodes) return;
  for (const NodePlan& node : plan->nodes) {
    const int gpus =
        std::min(node.workers * shape.gpus_per_worker.value_or(1), hosts[node.agent].gpu_count.value_or(0));
    if (gpus == 0) continue;
    held.push_back(
        listen_on_abstract_address(format("{}{}/{}/{:x}", prefix_, short_digest(node.host), gpus, random_id())));
  }
}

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
  const auto machine = discover_machine(environment, BindOptions(), false, own_host_name(), request.timeouts.start);
  return !machine || machine->gpus.empty();
}

// It makes containers only as a step starts.
bool needs_pyxis(const Request& request, const Environment& environment) {
  const std::string& image = request.container.image;
  return !request.pyxis_options.empty() || (!image.empty() && !image.ends_with(".sif") && has_pyxis(environment));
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
          ((own_step(environment) && request.slurm_arguments.empty() && !needs_pyxis(request, environment)) ||
           !find_executable("srun", environment));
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
