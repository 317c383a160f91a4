// The part of Node that runs from Prepare until the ranks exist.

#include <system_error>

#include "agent/installation.hpp"
#include "agent/library_network.hpp"
#include "agent/node.hpp"
#include "agent/preload_setup.hpp"
#include "agent/python_environment.hpp"
#include "base/format.hpp"
#include "checkpoints/names.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "variables/nesting.hpp"
#include "variables/placeholders.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {
namespace {

// Tidying up after other jobs must not slow the start of this one.
constexpr Milliseconds kTimeToSettle = kSecond;

}  // namespace

void Node::prepare(Prepare preparation) {
  job_ = std::move(preparation.job);
  world_.attempt = preparation.attempt;
  adopt_umask(job_);
  if (agent_ == preparation.first_agent) {
    auto ports = hold_ports(job_, self_.name);
    if (!ports) return handlers_.report(Refused{ports.error()});
    ports_ = std::move(*ports);
  }
  file_operations_.emplace(job_, Owner{attempt_name(job_.id, world_.attempt), self_.name, agent_},
                           FileOperationRunner::Handlers{handlers_.report, [this] { tidy_when_idle(); }});
  run_in_background([this, compares_python = preparation.compares_python]() -> std::function<void()> {
    auto command = prepare_node(job_, self_.name);
    if (!command) return [this, error = command.error()] { handlers_.report(Refused{error}); };
    std::vector<std::string> remarks{remark_on_python(job_, *command)};
    std::optional<PreloadSetup> setup;
    if (!job_.program.preloaded_modules.empty()) {
      auto found = find_preload_setup(job_, *command);
      if (found) setup = std::move(*found);
      if (!found) remarks.push_back("--preload is off: " + found.error().message);
    }
    const auto query = compares_python ? make_python_query(job_, *command) : std::nullopt;
    const bool probe = needs_probe(command->environment, job_.binding);
    return [this, command = *command, remarks, setup, query, probe, interfaces = list_interfaces()] {
      preload_setup_ = setup;
      for (const auto& remark : remarks) {
        if (!remark.empty()) handlers_.report(Remark{remark});
      }
      const Ready ready{.interfaces = interfaces,
                        .contact = self_.contact,
                        .ports = ports_.numbers(),
                        .cpus = static_cast<int>(own_cpus().size()),
                        .host_name = own_host_name()};
      ask_python(query, ready, [=, this](Ready report) { on_prepared(command, std::move(report), probe); });
    };
  });
}

void Node::ask_python(const std::optional<PythonQuery>& query, Ready ready, std::function<void(Ready)> on_done) {
  if (!query || is_stopping()) return on_done(std::move(ready));
  const Milliseconds limit = timeouts_.start / 3;
  python_probe_.emplace(*query, self_.name, limit, [=, this](Result<PythonInstallation> python) mutable {
    if (is_stopping()) return;
    if (!python) return handlers_.report(Refused{python.error()});
    if (python->version.empty()) {
      handlers_.report(Remark{format("Python did not answer within {}, so it was not compared with the other nodes'",
                                     describe_duration(limit))});
    }
    ready.python = std::move(*python);
    on_done(std::move(ready));
  });
}

void Node::on_prepared(Command command, Ready ready, bool probe) {
  if (is_stopping()) return;
  command_ = std::move(command);
  if (!probe) return on_ready(std::move(ready));
  probe_.emplace(command_.environment, job_.binding, self_.name, timeouts_.start,
                 [this, report = std::move(ready)](Result<Machine> machine) mutable {
                   if (is_stopping()) return;  // A stop ends the probe too, which says nothing about the node.
                   if (!machine) return handlers_.report(Refused{machine.error()});
                   hardware_.machine = std::move(*machine);
                   for (auto& note : std::exchange(hardware_.machine.notes, {}))
                     handlers_.report(Remark{std::move(note)});
                   report.gpus = hardware_.machine.gpu_ids();
                   on_ready(std::move(report));
                 });
}

void Node::on_ready(Ready ready) {
  is_ready_ = true;
  handlers_.report(std::move(ready));
  stand_by();
}

void Node::start(const NodePlan& plan) {
  clients_.emplace(Clients::Admission{job_.id, world_.attempt, plan.first_rank, plan.workers}, handlers_.report);
  hardware_.binding = bind_node(hardware_.machine, plan, job_.binding);
  for (const auto& note : hardware_.binding.notes) handlers_.report(Remark{note});
  for (const auto& detail : hardware_.binding.details) handlers_.report(Remark{detail, true});
  making_files_ = true;
  run_in_background([this, plan] {
    const LibraryNetwork network = choose_library_network(plan, command_, job_.simulated);
    const std::string master_name = find_master_name(world_, plan.node_rank == 0);
    auto logs = std::make_shared<Result<std::vector<Logs>>>(
        make_rank_files(job_, plan, command_.environment, scratch_, world_.attempt));
    std::shared_ptr<const GuardSetup> guard;
    if (*logs && job_.guards.any())
      guard = std::make_shared<GuardSetup>(make_guard_setup(job_, plan, command_, scratch_.path(), world_.attempt));
    return [this, plan, logs, guard, network, master_name] {
      making_files_ = false;
      if (stage_ != Stage::kLive) return tidy_when_idle();
      if (!*logs) return handlers_.report(Refused{logs->error()});
      if (guard) write_guard_.emplace(guard, job_, plan, handlers_.report);
      for (const auto& [name, value] : network.defaults) set_default(command_.environment, name, value);
      for (const Error& fault : network.faults) handlers_.report(Remark{fault.message + "; " + fault.hint});
      world_.master_name = master_name;
      NodePlan served = plan;
      served.interface = network.interface;
      serve(served, std::move(**logs));
    };
  });
}

void Node::serve(const NodePlan& plan, std::vector<Logs> logs) {
  plan_ = plan;
  venue_.emplace(Venue{job_, world_, plan_, hardware_, command_.environment, workers_, scratch_.path(),
                       handlers_.report, [this] { start_workers_when_ready(); }});
  services_ = start_services(*venue_, ports_);
  StoreService* store = nullptr;
  for (const auto& service : services_) {
    if (plan.node_rank == 0 && store == nullptr) store = dynamic_cast<StoreService*>(service.get());
  }
  inspector_.emplace(*venue_, output_, *clients_, store);
  memory_kills_ = count_memory_kills();
  sweep_.start(kTimeToSettle);
  logs_ = std::move(logs);
  for (auto& peer_message : std::exchange(early_peer_messages_, {})) deliver(std::move(peer_message));
  start_workers_when_ready();
}

void Node::deliver(PeerMessage peer_message) {
  if (peer_message.attempt != world_.attempt) return;
  if (!venue_) return early_peer_messages_.push_back(std::move(peer_message));
  for (const auto& service : services_) service->on_peer_message(peer_message);
}

void Node::start_workers_when_ready() {
  const auto is_ready = [](const auto& service) { return service->is_ready(); };
  if (logs_.empty() || stage_ != Stage::kLive || !std::all_of(services_.begin(), services_.end(), is_ready)) return;
  if (std::exchange(has_begun_start_, true)) return;
  if (!preload_setup_)
    return start_workers(
        [this](int local_rank, Streams streams) { return spawn(equip_rank(local_rank).command, streams); });
  std::vector<RankStart> ranks;
  ranks.reserve(plan_.workers);
  for (int local_rank = 0; local_rank < plan_.workers; ++local_rank) ranks.push_back(equip_rank(local_rank));
  preload(std::move(ranks), [this] { start_workers(std::bind_front(&Preloader::start, &preloader_)); });
}

// A spare imports for the ranks that it would probably get.
void Node::stand_by() {
  if (!stands_by_ || !is_ready_ || !preload_setup_ || is_stopping() || world_.workers.empty()) return;
  const NodePlan guess{.host = self_.name, .workers = world_.workers.front()};
  std::vector<RankStart> ranks;
  for (int local_rank = 0; local_rank < guess.workers; ++local_rank) {
    Environment& variables = ranks.emplace_back(describe_rank(guess, local_rank)).command.environment;
    if (!job_.guards.any()) continue;
    add_preloaded_library(variables["LD_PRELOAD"], preload_setup_->guard_library);
    variables[guard::kVariable] = "r1:0";  // It only tells the parent of the imports' writes.
  }
  preload(std::move(ranks), nullptr);
}

void Node::preload(std::vector<RankStart> ranks, std::function<void()> on_ready) {
  preloader_.take({*preload_setup_, job_.program.preloaded_modules, std::move(ranks), timeouts_.start,
                   timeouts_.rejoin > 0, std::move(on_ready)});
}

RankStart Node::describe_rank(const NodePlan& plan, int local_rank) const {
  const RankContext context{job_,
                            world_,
                            plan,
                            hardware_,
                            local_rank,
                            clients_ ? clients_->address() : "",
                            scratch_.folder_of(plan.first_rank + local_rank)};
  const RankBinding binding = context.binding();
  RankStart rank{command_, binding.cpus, binding.numa_node};
  rank.command.ignores_user_signals = false;
  for (auto& argument : expand_arguments(context)) rank.command.arguments.push_back(std::move(argument));
  rank.command.environment = worker_environment(context, std::move(rank.command.environment));
  if (!binding.cpus.empty()) rank.command.affinity = {binding.cpus, binding.numa_node};
  return rank;
}

RankStart Node::equip_rank(int local_rank) {
  RankStart rank = describe_rank(plan_, local_rank);
  for (const auto& service : services_) service->equip(local_rank, rank.command);
  if (write_guard_) write_guard_->equip(plan_.first_rank + local_rank, rank.command.environment);
  return rank;
}

void Node::start_workers(const std::function<Child(int local_rank, Streams)>& start) {
  int rank = plan_.first_rank;
  try {
    const Descriptor null = open_null();
    for (Logs& logs : std::exchange(logs_, {})) {
      const bool shown = !job_.streams.shown_ranks || includes(*job_.streams.shown_ranks, rank);
      const Descriptor out = output_.open(rank, Stream::kOut, shown, std::move(logs.out));
      const Descriptor err = output_.open(rank, Stream::kErr, shown, std::move(logs.err));
      Pipe input = rank == job_.streams.input_rank ? make_pipe() : Pipe();
      workers_.add(
          rank, start(rank - plan_.first_rank, {(input.read_end ? input.read_end : null).get(), out.get(), err.get()}));
      if (input.write_end) {
        input_.emplace(std::move(input.write_end), [this] { handlers_.report(InputWanted{}); });
        handlers_.report(InputWanted{});
      }
      ++rank;
    }
  } catch (const std::system_error& error) {
    handlers_.report(Exited{
        .rank = rank, .spawn_error = Error{error.what(), "use fewer workers per node, or raise ulimit -n and -u"}});
  }
}

}  // namespace dlrun
