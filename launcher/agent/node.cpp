#include "agent/node.hpp"

#include <sys/wait.h>

#include <memory>
#include <system_error>

#include "agent/installation.hpp"
#include "agent/last_words.hpp"
#include "agent/preload_setup.hpp"
#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "coordinator/desk.hpp"
#include "guard/contract.hpp"
#include "os/interfaces.hpp"
#include "os/processes.hpp"
#include "variables/placeholders.hpp"
#include "variables/ranks.hpp"

namespace dlrun {
namespace {

// What is left then, the next run in the output directory removes, or the guard if it is scratch.
constexpr Milliseconds kLeastTimeToTidy = 10 * kSecond;

// Tidying up after other jobs must not slow the start of this one.
constexpr Milliseconds kTimeToSettle = kSecond;

// A signal from the launcher that comes this soon after Slurm's own is the same one.
constexpr Milliseconds kTimeForEcho = 3 * kSecond;

}  // namespace

Node::Node(int agent, Member self, const Timeouts& timeouts, ScratchSpace& scratch, Preloader& preloader,
           Handlers handlers)
    : agent_(agent),
      self_(std::move(self)),
      timeouts_(timeouts),
      scratch_(scratch),
      preloader_(preloader),
      handlers_(std::move(handlers)),
      workers_(timeouts.grace,
               {.on_exit = [this](int rank, int status, auto failure) { on_exit(rank, status, failure); },
                .on_leftovers =
                    [this](const auto& names) {
                      handlers_.report(Remark{"stopping what the ranks left running: " + join_briefly(names)});
                    },
                .on_gone = [this](const auto& stuck) { on_processes_gone(stuck); },
                .resident = [this] { return preloader_.parent(); },
                .on_other_exit = [this](pid_t pid, int status) { preloader_.on_exit(pid, status); }}),
      output_({.on_output = [this](Output output) { handlers_.report(std::move(output)); },
               .has_room = handlers_.has_room,
               .on_log_failure =
                   [this](int error_number) {
                     handlers_.report(
                         Warning{format("the logs in {} on {} are incomplete: {}; the job goes on",
                                        quote(job_.streams.log_directory.empty() ? job_.torchrun.logs.directory
                                                                                 : job_.streams.log_directory),
                                        self_.name, error_text(error_number))});
                   },
               .on_progress = handlers_.on_progress}),
      tidy_limit_([this] {
        is_stuck_ = true;
        on_tidied();
      }),
      sweep_([this] {
        if (!is_stopping()) run_detached([own = venue_->scratch] { ScratchSpace::remove_abandoned(own); });
      }) {}

void Node::obey(Message order) {
  std::visit(Overloaded{
                 [&](Prepare& preparation) { prepare(std::move(preparation)); },
                 [&](World& world) { world_ = std::move(world); },
                 [&](Start& share) { start(share.node); },
                 [&](StandBy&) {
                   stands_by_ = true;
                   stand_by();
                 },
                 [&](Signal& signal) { pass_on(signal.number); },
                 [&](Inspect& request) {
                   inspector_ ? inspector_->inspect(request) : handlers_.report(Inspected{request.round});
                 },
                 [&](Stop& stop) {
                   stage_ = std::max(stage_, Stage::kStopping);
                   if (clients_) clients_->note_stopping();
                   preloader_.cancel();
                   workers_.stop(stop.signal);
                 },
                 [&](Input& input) {
                   if (input_) input_->feed(std::move(input.bytes));
                 },
                 [&](Chore& chore) { chores_.value().run(std::move(chore)); },
                 [&](Reply& reply) { clients_.value().deliver(reply); },
                 [&](Relay& relay) { deliver(std::move(relay)); },
                 [&](WritesTaken&) {
                   if (write_guard_) write_guard_->on_taken();
                 },
                 [](auto&) {},
             },
             order);
}

void Node::pass_on(int signal) {
  if (signal != SIGUSR1 && signal != SIGUSR2) {
    if (inspector_) inspector_->note_suspended(signal == SIGSTOP);
    return workers_.signal(signal);
  }
  const auto direct = signalled_by_slurm_.find(signal);
  if (direct != signalled_by_slurm_.end() && monotonic_now() < direct->second + kTimeForEcho) return;
  if (!logs_.empty()) handlers_.report(Unheard{signal});  // The ranks are yet to start.
  user_signals_.pass(signal);
}

void Node::retire() {
  stage_ = Stage::kTidied;
  inspector_.reset();
  write_guard_.reset();
  services_.clear();
  venue_.reset();
  clients_.reset();
  input_.reset();
  probe_.reset();
  ports_ = {};
  if (output_.is_drained()) output_.close_logs();
}

void Node::note_signalled(int signal) {
  signalled_by_slurm_[signal] = monotonic_now();
  if (signal != SIGTERM) return;
  workers_.note_signalled();
  if (clients_) clients_->note_stopping();
}

void Node::give_up_claim() {
  if (chores_) chores_->close();
}

void Node::prepare(Prepare preparation) {
  job_ = std::move(preparation.job);
  world_.attempt = preparation.attempt;
  if (agent_ == preparation.first_agent) {
    auto ports = hold_ports(job_, self_.name);
    if (!ports) return handlers_.report(Refused{ports.error()});
    ports_ = std::move(*ports);
  }
  chores_.emplace(job_, Owner{claimant(job_, world_.attempt), self_.name, agent_},
                  ChoreRunner::Handlers{handlers_.report, [this] { tidy_when_idle(); }});
  run_in_background([this] {
    auto command = prepare_node(job_, self_.name);
    const bool probe = command && needs_probe(command->environment, job_.binding);
    std::optional<Result<PreloadSetup>> setup;
    if (command && !job_.program.preloaded_modules.empty()) setup = find_preload_setup(job_, *command);
    return [this, command, probe, setup, interfaces = list_interfaces()] {
      if (!command) return handlers_.report(Refused{command.error()});
      if (setup && *setup) preload_setup_ = **setup;
      if (setup && !*setup) handlers_.report(Remark{"--preload is off: " + setup->error().message});
      on_prepared(*command, {{}, interfaces, self_.contact, ports_.numbers(), static_cast<int>(own_cpus().size())},
                  probe);
    };
  });
}

void Node::on_prepared(Command command, Ready ready, bool probe) {
  if (is_stopping()) return;
  command_ = std::move(command);
  if (!probe) return on_ready(std::move(ready));
  probe_.emplace(command_.environment, job_.binding, self_.name, timeouts_.start,
                 [this, report = std::move(ready)](Result<Machine> machine) mutable {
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
    auto logs = std::make_shared<Result<std::vector<Logs>>>(
        make_rank_files(job_, plan, command_.environment, scratch_, world_.attempt));
    std::shared_ptr<const GuardSetup> guard;
    if (*logs && job_.guards.any())
      guard = std::make_shared<GuardSetup>(make_guard_setup(job_, plan, command_, scratch_.path(), world_.attempt));
    return [this, plan, logs, guard] {
      making_files_ = false;
      if (stage_ != Stage::kLive) return tidy_when_idle();
      if (!*logs) return handlers_.report(Refused{logs->error()});
      if (guard) write_guard_.emplace(guard, job_, plan, handlers_.report);
      serve(plan, std::move(**logs));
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
  for (auto& relay : std::exchange(early_relays_, {})) deliver(std::move(relay));
  start_workers_when_ready();
}

void Node::deliver(Relay relay) {
  if (relay.attempt != world_.attempt) return;
  if (!venue_) return early_relays_.push_back(std::move(relay));
  for (const auto& service : services_) service->on_relay(relay);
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
  const Seat seat{job_,
                  world_,
                  plan,
                  hardware_,
                  local_rank,
                  clients_ ? clients_->address() : "",
                  scratch_.folder_of(plan.first_rank + local_rank)};
  const RankBinding binding = seat.binding();
  RankStart rank{command_, binding.cpus, binding.numa_node};
  for (auto& argument : expand_arguments(seat)) rank.command.arguments.push_back(std::move(argument));
  rank.command.environment = worker_environment(seat, std::move(rank.command.environment));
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

void Node::on_exit(int rank, int wait_status, std::optional<SpawnFailure> failure) {
  Exited exited{.rank = rank,
                .code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
                .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0};
  if (failure) exited.spawn_error = explain_spawn_failure(command_, *failure);
  if (wait_status != 0)
    exited.symptom = read_last_words(rank, exited.signal == 0 || exited.signal == SIGABRT, output_, *clients_);
  // The kernel may have chosen a child, such as a data loader or the program under a wrapper script.
  const bool may_be_killed = exited.signal == SIGKILL || exited.code == kExitSignalBase + SIGKILL ||
                             join(exited.symptom.lines, "").find("Killed") != std::string::npos;
  exited.out_of_memory = may_be_killed && !is_stopping() && count_memory_kills() > memory_kills_;
  clients_->flush();
  if (write_guard_) write_guard_->on_exit(rank);
  for (const auto& service : services_) service->on_exit(rank - plan_.first_rank, wait_status);
  handlers_.report(std::move(exited));
}

void Node::on_processes_gone(const std::vector<std::string>& stuck) {
  is_stuck_ = !stuck.empty();
  if (is_stuck_) {
    handlers_.report(Warning{format("SIGKILL did not end {} on {}; a GPU driver or a file system may be stuck there",
                                    join_briefly(stuck), self_.name)});
  }
  stage_ = Stage::kProcessesGone;
  tidy_limit_.start(std::max(timeouts_.grace, kLeastTimeToTidy));
  output_.drain();
  if (write_guard_) write_guard_->finish([this] { tidy_when_idle(); });
  tidy_when_idle();
}

void Node::tidy_when_idle() {
  if (stage_ != Stage::kProcessesGone || making_files_ || (write_guard_ && write_guard_->is_busy())) return;
  if (!chores_) return on_tidied();
  if (!chores_->is_idle()) return;
  stage_ = Stage::kTidying;
  run_in_background([this, claim = chores_->close()]() mutable {
    claim.reset();
    scratch_.remove();
    return [this] { on_tidied(); };
  });
}

void Node::on_tidied() {
  stage_ = Stage::kTidied;
  tidy_limit_.stop();
  handlers_.on_progress();
}

}  // namespace dlrun
