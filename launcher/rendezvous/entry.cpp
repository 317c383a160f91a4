#include "rendezvous/entry.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "agent/machine_probe.hpp"
#include "base/bytes.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "head/front.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "outer/outer_exchange.hpp"
#include "rendezvous/arrival.hpp"
#include "rendezvous/deputy.hpp"
#include "rendezvous/hosting.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostOfferedAddresses = 16;
constexpr Milliseconds kTimeForHandover = 2 * kSecond;

Result<Share> measure_share(const Launch& launch, const Environment& environment) {
  const auto machine =
      probe_machine(environment, BindOptions(), false, own_host_name(), launch.settings.timeouts.start);
  if (!machine) return machine.error();
  Share share{own_cpus(), machine->mask_variable, machine->gpu_ids()};
  for (const auto& gpu : machine->gpus) share.buses.push_back(gpu.bus);
  return share;
}

// The first task's offer is its port and its addresses. Returns that task's listener.
Result<Descriptor> exchange_place(Meeting& meeting, const Environment& environment) {
  BoundSocket listener;
  const auto make_offer = [&] {
    listener = listen_on_free_port(Reach::kEverywhere);
    Fields offer{std::to_string(listener.port)};
    for (const auto& interface : list_interfaces()) {
      if (offer.size() < kMostOfferedAddresses) offer.push_back(interface.address);
    }
    return encode_fields(offer);
  };
  const auto exchange = exchange_with_outer(environment, make_offer, meeting.timeout);
  if (!exchange) return exchange.error();
  const Fields offer = decode_fields(exchange->offer).value_or(Fields());
  const auto port = offer.size() > 1 ? parse_in_range(offer[0], 1, USHRT_MAX) : std::nullopt;
  if (!port)
    return Error{"the first task's address did not arrive whole", "install one release of dlrun on every node"};
  meeting.secret = exchange->secret;
  meeting.ports = {*port};
  meeting.place.assign(offer.begin() + 1, offer.end());
  return std::move(listener.socket);
}

// The event loop runs already, so the agent is a new program and not a fork.
Bootstrap own_bootstrap(int agent, const std::optional<Share>& pooled, Launch& launch) {
  Bootstrap bootstrap{.agents = {agent},
                      .command = {own_executable(), {"dlrun", "--agent=joined"}, current_environment()}};
  bootstrap.command.orphan_signal = SIGTERM;
  if (!pooled) return bootstrap;
  bootstrap.command.affinity = {pooled->cpus, -1};
  const Share& own = launch.meeting->self.share;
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

[[noreturn]] void run_host(Launch& launch, Arrival& arrival, FromFront front) {
  const Meeting& meeting = *launch.meeting;
  auto& settings = launch.settings;
  const auto& berths = arrival.berths();
  const int count = static_cast<int>(berths.size());
  Station::Setup setup{launch, {}, {}, {0, count}, make_secret(), std::move(front)};
  settings.hosts.clear();
  for (const auto& berth : berths) {
    if (berth.member == meeting.self.id)
      setup.bootstraps.push_back(own_bootstrap(static_cast<int>(settings.hosts.size()), berth.pooled, launch));
    settings.hosts.push_back(berth.host);
  }
  setup.forked.resize(setup.bootstraps.size());
  settings.one_machine = count == 1 && (!meeting.stays_open || (!meeting.outer.empty() && meeting.fewest_of_step == 0));
  settings.nodes_join = true;
  settings.nodes_may_come_late = meeting.stays_open;
  const int spares = settings.shape.implied_nodes() ? std::max(0, count - *settings.shape.implied_nodes())
                                                    : settings.job.recovery.spares;
  settings.nodes = meeting.stays_open && meeting.outer.empty() ? meeting.max_nodes
                                                               : count - std::min(spares, settings.job.recovery.spares);
  if (!meeting.outer.empty() && !arrival.lobby()->roster().is_full()) settings.nodes = meeting.wanted_of_step;
  launch.transport.fan_out = INT_MAX;
  const InterfaceFilter own_interfaces =
      settings.one_machine ? InterfaceFilter() : std::exchange(settings.interfaces, {});
  _exit(HostingLauncher(std::move(setup), meeting, *arrival.lobby(), berths, own_interfaces).run());
}

// Returns if it has lost the host, and should come again.
void run_guest(Launch& launch, Approach::Reception reception, FromFront front) {
  const Welcome& welcome = *reception.welcome;
  Station::Setup setup{launch, {}, {}, {}, as_secret(welcome.secret), std::move(front)};
  if (const auto agent = welcome.agent; agent && *agent >= 0 && *agent < kMaxHosts) {
    launch.settings.hosts.assign(*agent + 1, Host());
    launch.settings.hosts.back().name = launch.meeting->self.host;
    setup.bootstraps = {own_bootstrap(*agent, welcome.pooled, launch)};
    setup.forked.resize(1);
    setup.agents = {*agent, *agent + 1};
  }
  Deputy deputy(std::move(setup), *launch.meeting, std::move(reception));
  const int status = deputy.run();
  if (!deputy.should_return()) _exit(status);
}

// Under srun or mpirun the host's task has the job's status, and a failed task could end a job that is going on.
[[noreturn]] void give_up(const Meeting& meeting, const Error& error) {
  if (!error.message.empty()) write_all(STDERR_FILENO, as_own_lines(error));
  const bool is_dispensable =
      meeting.is_return || (meeting.fewest_of_step > 0 && meeting.role == Meeting::Role::kGuest);
  _exit(is_dispensable && !meeting.outer.empty() && error.status == kExitOwnFailure ? 0 : error.status);
}

[[noreturn]] void meet_and_run(Launch& launch, Descriptor listener, const FromFront& front) {
  raise_descriptor_limit();
  Meeting& meeting = *launch.meeting;
  while (true) {
    Arrival arrival(launch, meeting, std::exchange(listener, {}), front.lifeline);
    if (const auto met = arrival.wait(); !met) give_up(meeting, met.error());
    FromFront own{duplicate(front.lifeline.get()), front.input ? duplicate(front.input.get()) : Descriptor()};
    if (arrival.lobby() != nullptr) run_host(launch, arrival, std::move(own));
    run_guest(launch, arrival.take_reception(), std::move(own));
    meeting.role = Meeting::Role::kGuest;
    meeting.is_return = true;
    meeting.self.id = random_id();
    meeting.timeout = launch.settings.timeouts.rejoin;
  }
}

}  // namespace

Result<int> run_joined(Launch launch) {
  Meeting& meeting = *launch.meeting;
  const Environment environment = current_environment();
  if (meeting.self.task && meeting.self.task->local_count > 1) {
    auto share = measure_share(launch, environment);
    if (!share) return share.error();
    meeting.self.share = std::move(*share);
  }
  auto listener = meeting.by_exchange ? exchange_place(meeting, environment) : Descriptor();
  if (!listener) return listener.error();
  if (const FrameworkOptions& frameworks = launch.settings.job.frameworks;
      meeting.stays_open && !meeting.by_exchange && frameworks.master_port == meeting.ports[0]) {
    // Where rank 0 serves the store, the port is shut from that rank's death until the attempt is cleared away.
    const Timeouts& timeouts = launch.settings.timeouts;
    meeting.port_handover = kTimeForHandover + (frameworks.hosts_store ? 0 : timeouts.grace + 2 * timeouts.node);
  }

  return run_front(launch, [&launch, socket = std::make_shared<Descriptor>(std::move(*listener))](
                               const FromFront& front) { meet_and_run(launch, std::move(*socket), front); });
}

}  // namespace dlrun
