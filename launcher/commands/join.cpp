#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "base/bytes.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "commands/commands.hpp"
#include "commands/head_process.hpp"
#include "container/plan.hpp"
#include "machine/discovery.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "os/signals.hpp"
#include "outer/outer.hpp"
#include "rendezvous/phase.hpp"
#include "rendezvous/roles.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostOfferedAddresses = 16;
constexpr Milliseconds kTimeForHandover = 2 * kSecond;
constexpr Milliseconds kTimeForCallBack = 5 * kSecond;

Result<Share> measure_share(const Launch& launch, const Environment& environment) {
  const auto machine =
      discover_machine(environment, BindOptions(), false, own_host_name(), launch.settings.timeouts.start);
  if (!machine) return machine.error();
  Share share{own_cpus(), machine->mask_variable, machine->gpu_ids()};
  for (const auto& gpu : machine->gpus) share.buses.push_back(gpu.bus);
  return share;
}

// The first task's offer is its port and its addresses. Returns that task's listener.
Result<Descriptor> exchange_endpoint(RendezvousOptions& rendezvous, const Environment& environment) {
  BoundSocket listener;
  const auto make_offer = [&] {
    listener = listen_on_free_port(Reach::kEverywhere);
    Fields offer{std::to_string(listener.port)};
    for (const auto& interface : list_interfaces()) {
      if (offer.size() < kMostOfferedAddresses) offer.push_back(interface.address);
    }
    return encode_fields(offer);
  };
  const auto exchange = exchange_with_outer(environment, make_offer, rendezvous.timeout);
  if (!exchange) return exchange.error();
  const Fields offer = decode_fields(exchange->offer).value_or(Fields());
  const auto port = offer.size() > 1 ? parse_in_range(offer[0], 1, USHRT_MAX) : std::nullopt;
  if (!port)
    return Error{"the first task's address did not arrive whole", "install one release of dlrun on every node"};
  rendezvous.secret = exchange->secret;
  rendezvous.ports = {*port};
  rendezvous.endpoint.assign(offer.begin() + 1, offer.end());
  return std::move(listener.socket);
}

// The event loop runs already, so the agent is a new program and not a fork.
Bootstrap own_bootstrap(int agent, const std::optional<Share>& pooled, Launch& launch) {
  Bootstrap bootstrap{.agents = {agent},
                      .command = {own_executable(), {"dlrun", "--agent=joined"}, current_environment()}};
  bootstrap.command.orphan_signal = SIGTERM;
  JobSpec job = launch.settings.job;
  // The rest of the name is the leader's to fill in.
  if (const std::string& stem = launch.rendezvous->output_stem; !stem.empty())
    job.output.directory = parent_of(stem + "%");
  if (std::string container = container_of(job); !container.empty())
    bootstrap.command.environment[kContainerVariable] = std::move(container);
  if (!pooled) return bootstrap;
  bootstrap.command.affinity = {pooled->cpus, -1};
  const Share& own = launch.rendezvous->self.share;
  if (pooled->gpus != own.gpus) {
    // Slurm gives the same mask under every maker's name.
    Environment& environment = bootstrap.command.environment;
    const std::string mask = environment[own.mask_variable];
    for (auto& [name, value] : environment) {
      if (is_device_mask(name) && value == mask) value = join(pooled->gpus, ",");
    }
  }
  // The outer launcher gave each task cores of its own, and so each worker should have.
  auto& cpu_bind = launch.settings.job.binding.cpus;
  if (!cpu_bind && pooled->cpus != own.cpus) cpu_bind = CpuBind::kGpu;
  return bootstrap;
}

// Returns if another leader has taken over.
void run_leader(Launch launch, RendezvousPhase& phase, FromFront front) {
  const RendezvousOptions& rendezvous = *launch.rendezvous;
  auto& settings = launch.settings;
  const auto& nodes = phase.nodes();
  const int count = static_cast<int>(nodes.size());
  Head::Setup setup{launch, {}, {}, {0, count}};
  settings.hosts.clear();
  for (const auto& node : nodes) {
    if (node.member == rendezvous.self.id)
      setup.bootstraps.push_back(own_bootstrap(static_cast<int>(settings.hosts.size()), node.pooled, launch));
    settings.hosts.push_back(node.host);
  }
  setup.started.resize(setup.bootstraps.size());
  settings.one_machine =
      count == 1 && (!rendezvous.stays_open || (!rendezvous.outer.empty() && rendezvous.fewest_of_step == 0));
  settings.nodes_join = true;
  settings.nodes_may_come_late = rendezvous.stays_open;
  const int spares = settings.shape.implied_nodes() ? std::max(0, count - *settings.shape.implied_nodes())
                                                    : settings.job.recovery.spares;
  settings.nodes = rendezvous.stays_open && rendezvous.outer.empty()
                       ? rendezvous.max_nodes
                       : count - std::min(spares, settings.job.recovery.spares);
  if (!rendezvous.outer.empty() && !phase.server()->membership().is_full()) settings.nodes = rendezvous.wanted_of_step;
  launch.transport.fan_out = INT_MAX;
  const InterfaceFilter own_interfaces =
      settings.one_machine ? InterfaceFilter() : std::exchange(settings.interfaces, {});
  HeadProcess process(std::move(setup), std::move(front));
  Leader leader(process.head(), *phase.server(), nodes, own_interfaces);
  const int status = process.run(leader);
  if (!leader.should_follow()) exit_promptly(status);
}

// Returns if it has lost the leader, and should come again.
void run_follower(Launch& launch, RendezvousClient::Connection connection, FollowerVoter* voter, FromFront front) {
  const JoinAccepted& welcome = *connection.welcome;
  Head::Setup setup{launch, {}, {}, {}, as_secret(welcome.secret)};
  if (const auto agent = welcome.agent; agent && *agent >= 0 && *agent < kMaxHosts) {
    launch.settings.hosts.assign(*agent + 1, Host());
    launch.settings.hosts.back().name = launch.rendezvous->self.host;
    setup.bootstraps = {own_bootstrap(*agent, welcome.pooled, launch)};
    setup.started.resize(1);
    setup.agents = {*agent, *agent + 1};
  }
  HeadProcess process(std::move(setup), std::move(front));
  FollowerProxy proxy(process.head(), std::move(connection), voter);
  const int status = process.run(proxy);
  if (!proxy.should_rejoin()) _exit(status);
}

// Under srun or mpirun the leader's task has the job's status, and a failed task could end a job that is going on.
[[noreturn]] void give_up(const RendezvousOptions& rendezvous, const Error& error) {
  if (!error.message.empty()) write_all(STDERR_FILENO, as_own_lines(error));
  const bool is_dispensable = rendezvous.is_rejoining ||
                              (rendezvous.fewest_of_step > 0 && rendezvous.role == RendezvousOptions::Role::kFollower);
  _exit(is_dispensable && !rendezvous.outer.empty() && error.status == kExitOwnFailure ? 0 : error.status);
}

// Where a leader may call, a shut port at the endpoint does not mean at once that the job has ended. And the endpoint
// cannot tell whether a later leader is gone, so one that has hung up has little time.
void prepare_to_rejoin(Launch& launch, FollowerVoter* voter, std::optional<Milliseconds> port_handover) {
  RendezvousOptions& rendezvous = *launch.rendezvous;
  rendezvous.role = RendezvousOptions::Role::kFollower;
  rendezvous.is_rejoining = true;
  rendezvous.timeout = launch.settings.timeouts.rejoin;
  rendezvous.port_handover = port_handover;
  if (voter == nullptr) {
    rendezvous.self.id = random_id();
    return;
  }
  const bool seems_killed = voter->has_leader_hung_up() && !voter->successor().is_candidate();
  if (seems_killed && voter->successor().term() == 0) return;
  rendezvous.port_handover = std::max(port_handover.value_or(0), kTimeForCallBack);
  if (seems_killed) rendezvous.timeout = kTimeForCallBack;
}

[[noreturn]] void join_and_run(Launch& launch, Descriptor listener, const FromFront& front) {
  raise_descriptor_limit();
  RendezvousOptions& rendezvous = *launch.rendezvous;
  const auto port_handover = rendezvous.port_handover;
  const auto copy = [](const Descriptor& it) { return it ? duplicate(it.get()) : Descriptor(); };
  const auto own_front = [&] { return FromFront{copy(front.lifeline), copy(front.input), copy(front.keyboard)}; };
  std::unique_ptr<RendezvousServer> former_server;  // It refers callers to the present leader, this dlrun among them.
  std::unique_ptr<FollowerVoter> voter;
  std::vector<std::string> joined_at;
  while (true) {
    auto connection = voter ? voter->take_call() : std::nullopt;
    if (!connection) {
      RendezvousPhase phase(launch, rendezvous, std::exchange(listener, {}), front.lifeline, voter.get(), joined_at);
      if (const auto met = phase.wait(); !met) give_up(rendezvous, met.error());
      if (phase.server() != nullptr) {
        if (!phase.server()->has_stepped_down()) run_leader(launch, phase, own_front());
        former_server = phase.take_server();
        rendezvous.endpoint = {"127.0.0.1"};
      } else if (!voter || !(connection = voter->take_call())) {
        connection = phase.take_connection();
        joined_at = connection->endpoint;
        voter =
            launch.settings.has_successors ? std::make_unique<FollowerVoter>(launch, *connection->welcome) : nullptr;
      }
    }
    if (connection) run_follower(launch, std::move(*connection), voter.get(), own_front());
    prepare_to_rejoin(launch, voter.get(), port_handover);
  }
}

}  // namespace

int run_next_leader() {
  block_signals();
  raise_descriptor_limit();
  auto handover = unpack_handover(read_whole_file(duplicate(STDIN_FILENO)));
  if (!handover) return fail({"only dlrun itself starts the next leader of a job"});
  Descriptor lifeline = duplicate(STDOUT_FILENO);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) dup2(open_null().get(), stream);

  const Launch& launch = handover->launch;
  BoundSocket bound = listen_on_free_port(Reach::kEverywhere);
  RendezvousServer server(std::move(bound.socket), *launch.rendezvous, {});
  HeadProcess process({launch, {}, {}, {}, as_secret(handover->inheritance.secret)}, {std::move(lifeline)});
  Leader leader(process.head(), server, bound.port, std::move(handover->inheritance));
  _exit(process.run(leader));
}

Result<int> run_joined(Launch launch) {
  RendezvousOptions& rendezvous = *launch.rendezvous;
  const Environment environment = current_environment();
  if (rendezvous.self.task && rendezvous.self.task->local_count > 1) {
    auto share = measure_share(launch, environment);
    if (!share) return share.error();
    rendezvous.self.share = std::move(*share);
  }
  auto listener = rendezvous.by_exchange ? exchange_endpoint(rendezvous, environment) : Descriptor();
  if (!listener) return listener.error();
  if (const FrameworkOptions& frameworks = launch.settings.job.frameworks;
      rendezvous.stays_open && !rendezvous.by_exchange && frameworks.master_port == rendezvous.ports[0]) {
    // Where rank 0 serves the store, the port is shut from that rank's death until the attempt is cleared away.
    const Timeouts& timeouts = launch.settings.timeouts;
    rendezvous.port_handover = kTimeForHandover + (frameworks.hosts_store ? 0 : timeouts.grace + 2 * timeouts.node);
  }

  return run_front(launch, [&launch, socket = std::make_shared<Descriptor>(std::move(*listener))](
                               const FromFront& front) { join_and_run(launch, std::move(*socket), front); });
}

}  // namespace dlrun
