#include "agent/node_attempt.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "machine/preparation.hpp"
#include "machine/python_environment.hpp"
#include "machine/shared_memory.hpp"
#include "os/interfaces.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "protocol/packed_world.hpp"
#include "sync/node_sync.hpp"
#include "workers/setup.hpp"

namespace dlrun {

// The list is read twice: to declare each feature's maker, and to call it.
#define FEATURE(name) std::unique_ptr<Feature> make_##name(NodeContext& context);
#define SERVICE(name) FEATURE(name)
#define WITHOUT_HOOKS(name)
#include "features/list.inc"
#undef FEATURE
#undef SERVICE

namespace {

// Tidying up after other jobs must not slow the start of this one.
constexpr Milliseconds kTimeToSettle = kSecond;

void add_features(NodeContext& context, bool services) {
  const auto add = [&](bool is_service, auto make) {
    if (auto feature = is_service == services ? make(context) : nullptr) context.features.push_back(std::move(feature));
  };
#define FEATURE(name) add(false, make_##name);
#define SERVICE(name) add(true, make_##name);
#include "features/list.inc"  // NOLINT(readability-duplicate-include)
}

Result<HeldPorts> hold_ports(const JobSpec& job, const std::string& host) {
  const FrameworkOptions& options = job.frameworks;
  HeldPorts ports{.jax = reserve_port()};
  if (options.horovod_gloo) ports.horovod = listen_on_free_port(Reach::kEverywhere);
  if (!options.master_port) {
    ports.master = options.hosts_store ? listen_on_free_port(Reach::kEverywhere) : reserve_port();
  } else if (!options.hosts_store) {
    ports.master.port = *options.master_port;
  } else {
    auto listener = listen_on_port(*options.master_port);
    if (!listener) {
      return Error{format("cannot listen on port {} of {}: {}", *options.master_port, host, listener.error().message),
                   "leave the master port out, and dlrun reserves a free one"};
    }
    ports.master = {std::move(*listener), *options.master_port};
  }
  return ports;
}

template <typename Kind>
concept FeatureOrder = requires(NodeContext context, Kind order) {
  obey(context, std::move(order));
};

// As a shell's status does.
bool tells_of_signal(int wait_status) {
  return WEXITSTATUS(wait_status) > kExitSignalBase && WEXITSTATUS(wait_status) < kExitSignalBase + NSIG;
}

struct Preparation {
  Result<Command> command;
  std::string remark;
  std::vector<Interface> interfaces;
  Wrapping wrapping;
};

}  // namespace

NodeAttempt::NodeAttempt(AgentCore& core, AgentContext& agent, const Adopt& place, Prepare preparation)
    : core_(core),
      workers_(place.timeouts.grace,
               {.on_exit = [this](int rank, int status, auto failure) { on_exit(rank, status, failure); },
                .on_leftovers =
                    [this](const auto& names) {
                      report(Remark{"stopping what the ranks left running: " + join_briefly(names)});
                    },
                .on_gone = [this](const auto& stuck) { clean_up(stuck); },
                .residents =
                    [this] {
                      std::vector<pid_t> residents;
                      for (const auto& feature : context_.features) {
                        for (const pid_t pid : feature->resident_children()) residents.push_back(pid);
                      }
                      if (const pid_t pid = context_.agent.lasting<NodeSetup>().process()) residents.push_back(pid);
                      return residents;
                    },
                .on_other_exit =
                    [this](pid_t pid, int status) {
                      for (const auto& feature : context_.features) feature->on_other_exit(pid, status);
                    }}),
      output_({.on_output = [this](Output output) { report(std::move(output)); },
               .has_room = [this] { return core_.has_room(); },
               .on_log_failure = [this](int error_number) { on_log_failure(error_number); },
               .on_progress = [this] { core_.on_progress(); }}),
      input_({.on_room = [this] { report(InputWanted{}); },
              .on_line = [this](std::string line) { report(InputLine{std::move(line)}); }}),
      sweep_([this] {
        if (!context_.is_stopping) run_detached([own = context_.scratch] { ScratchSpace::remove_abandoned(own); });
      }),
      context_{.agent = agent,
               .workers = workers_,
               .output = output_,
               .report = [this](Report message) { report(std::move(message)); },
               .job = std::move(preparation.job),
               .index = place.agent,
               .host = place.members.at(0).name,
               .timeouts = place.timeouts,
               .compares_python = preparation.compares_python,
               .world = {.attempt = preparation.attempt}} {
  adopt_umask(context_.job);
  add_features(context_, false);
  get_snapshot(place.agent == preparation.first_agent);
}

NodeAttempt::~NodeAttempt() { context_.agent.lasting<NodeSetup>().forget_handlers(); }

void NodeAttempt::obey(Order order) {
  handle_message(
      Overloaded{
          [&](PackedWorld& world) { context_.world = unpack_world(std::move(world)); },
          [&](Start& share) { start(std::move(share.node)); }, [&](Signal& signal) { pass_signal(signal.number); },
          [&](Inspect& request) { inspect(request); }, [&](Count& request) { count(request); },
          [&](Stop& end) { stop(end.signal); }, [&](FreePorts&) { free_ports(); },
          [&](Input& input) { input_.feed(std::move(input.bytes)); },
          [&](InputLineWanted wanted) { wanted.is_typed_ahead ? input_.take_back_unread() : input_.take_back_line(); },
          [&](PeerMessage& message) { deliver(std::move(message)); },
          [&](StandBy& spare) {
            dlrun::obey(context_, spare);
            begin_delivering();
          },
          [&](FeatureOrder auto& own) { dlrun::obey(context_, std::move(own)); },
          Ignore<Prepare, Probe, CheckOrder, ControlAnswer, SnapshotPiece>(),        // For Agent.
          Ignore<Dismiss, Replies, Replicate, OutputKept, HoldReports, TakeOver>(),  // For AgentCore.
      },
      order);
}

void NodeAttempt::run_phase(const std::function<void(Feature&, const Hold&)>& hook, std::function<void()> next,
                            const std::function<void(const Hold&)>& own_work) {
  next_phase_ = std::move(next);
  Hold hold(this, [this](void*) { hold_dropped_.start(0); });
  hold_ = hold;
  if (own_work) own_work(hold);
  for (const auto& feature : context_.features) hook(*feature, hold);
  hold.reset();
  advance();
}

void NodeAttempt::advance() {
  if (hold_.expired() && next_phase_ && (!has_refused_ || context_.is_stopping)) std::exchange(next_phase_, nullptr)();
}

void NodeAttempt::report(Report message) {
  has_refused_ |= std::holds_alternative<Refused>(message);
  core_.report(context_.world.attempt, std::move(message));
}

// It comes before anything that may refuse, since the nodes below wait for this one's snapshot.
void NodeAttempt::get_snapshot(bool holds_ports) {
  if (context_.job.sync.directory.empty()) return prepare(holds_ports);
  syncing_ = context_.agent.lasting<NodeSync>().provide(context_.job, context_.host, [=, this](Result<JobSpec> job) {
    if (!job) return report(Refused{job.error()});
    context_.job = std::move(*job);
    prepare(holds_ports);
  });
}

void NodeAttempt::prepare(bool holds_ports) {
  if (holds_ports) {
    auto ports = hold_ports(context_.job, context_.host);
    if (!ports) return report(Refused{ports.error()});
    context_.ports = std::move(*ports);
  }
  set_up();
}

void NodeAttempt::set_up() {
  context_.agent.lasting<NodeSetup>().apply(
      context_.job, context_.host, [this](Provisioning progress) { report(std::move(progress)); },
      [this](Result<JobSpec> job) {
        if (!job) return report(Refused{job.error()});
        context_.job = std::move(*job);
        adopt_umask(context_.job);
        find_program();
      });
}

void NodeAttempt::find_program() {
  const auto look = [job = context_.job, host = context_.host] {
    auto command = prepare_node(job, host);
    if (!command) return Preparation{command};
    const auto wrapping = find_wrappers(job, *command, host);
    if (!wrapping) return Preparation{wrapping.error()};
    return Preparation{command, remark_on_python(job, *command), list_interfaces(), *wrapping};
  };
  background_.run(look, [this](Preparation found) {
    if (!found.command) return report(Refused{found.command.error()});
    if (!found.remark.empty()) report(Remark{found.remark});
    if (context_.is_stopping) return;
    context_.command = std::move(*found.command);
    context_.wrapping = std::move(found.wrapping);
    run_phase(&Feature::prepare, [this, interfaces = found.interfaces] { report_ready(interfaces); });
  });
}

void NodeAttempt::report_ready(std::vector<Interface> interfaces) {
  const HeldPorts& ports = context_.ports;
  Ready ready{.interfaces = std::move(interfaces),
              .contact = context_.agent.contact,
              .ports = {ports.master.port, ports.jax.port, ports.horovod.port},
              .cpus = static_cast<int>(own_cpus().size()),
              .host_name = own_host_name()};
  context_.agent.lasting<NodeSync>().on_ready(ready);
  for (const auto& feature : context_.features) feature->on_ready(ready);
  report(std::move(ready));
}

void NodeAttempt::start(NodePlan plan) {
  if (context_.is_stopping) return;
  context_.node = std::move(plan);
  if (context_.node.first_rank == 0) context_.agent.lasting<NodeSync>().on_rank_0();
  // The head speaks of the first node's copy.
  if (std::string& checkpoint = context_.world.resume_from; !context_.job.sync.directory.empty() && !checkpoint.empty())
    checkpoint = checkpoint_path(context_.job.output.directory, name_of(checkpoint));
  const Milliseconds usual_time = std::max(context_.timeouts.start / 4, 2 * kSecond);
  slow_start_.emplace([this, usual_time] { warn_of_slow_start(usual_time); }).start(usual_time);
  run_phase(
      &Feature::place, [this] { serve(); },
      [this](const Hold& hold) {
        is_making_files_ = true;
        const auto make_files = [job = context_.job, node = context_.node, environment = context_.command.environment,
                                 &scratch = context_.agent.scratch, attempt = context_.world.attempt] {
          return make_rank_files(job, node, environment, scratch, attempt);
        };
        background_.run(make_files, [this, hold](Result<std::vector<Logs>> logs) {
          is_making_files_ = false;
          waits_for_files_.reset();
          if (context_.is_stopping) return;
          if (!logs) return report(Refused{logs.error()});
          logs_ = std::move(*logs);
        });
      });
}

// The head has no time limit for these phases, and takes the ranks to be running.
void NodeAttempt::warn_of_slow_start(Milliseconds time) {
  report(Warning{format("the ranks on {} have not started after {}: {}", context_.host, describe_duration(time),
                        is_making_files_ ? "their log files or folders cannot be made; is a file system stalled?"
                                         : "the node is waiting for a file system, a name server or another node")});
}

void NodeAttempt::serve() {
  context_.scratch = context_.agent.scratch.path();
  memory_kills_ = count_memory_kills();
  sweep_.start(kTimeToSettle);
  run_phase(
      &Feature::serve, [this] { on_served(); }, [this](const Hold&) { add_features(context_, true); });
  begin_delivering();
}

void NodeAttempt::begin_delivering() {
  is_serving_ = true;
  for (auto& message : std::exchange(early_messages_, {})) deliver(std::move(message));
}

void NodeAttempt::deliver(PeerMessage message) {
  if (message.attempt != context_.world.attempt) return;
  if (!is_serving_) return early_messages_.push_back(std::move(message));
  for (const auto& feature : context_.features) feature->on_peer_message(message);
}

void NodeAttempt::on_served() {
  slow_start_.reset();
  run_phase(&Feature::before_spawn, [this] { spawn_ranks(); });
}

void NodeAttempt::spawn_ranks() {
  const StreamOptions& streams = context_.job.streams;
  int rank = context_.node.first_rank;
  try {
    const Descriptor null = open_null();
    for (Logs& logs : std::exchange(logs_, {})) {
      const bool shown = !streams.shown_ranks || includes(*streams.shown_ranks, rank);
      const Descriptor out = output_.open(rank, Stream::kOut, shown, std::move(logs.out));
      const Descriptor err = output_.open(rank, Stream::kErr, shown, std::move(logs.err));
      Pipe input = rank == streams.input_rank ? make_pipe() : Pipe();
      workers_.add(rank, spawn_rank(rank - context_.node.first_rank,
                                    {(input.read_end ? input.read_end : null).get(), out.get(), err.get()}));
      if (input.write_end) input_.open(std::move(input));
      ++rank;
    }
  } catch (const std::system_error& error) {
    report(Exited{.rank = rank,
                  .spawn_error = Error{error.what(), "use fewer workers per node, or raise ulimit -n and -u"}});
  }
}

Child NodeAttempt::spawn_rank(int local_rank, Streams streams) {
  for (const auto& feature : context_.features) {
    if (auto child = feature->spawn(local_rank, streams)) return std::move(*child);
  }
  return context_.spawn_plainly(local_rank, context_.equip_rank(local_rank).command, streams);
}

void NodeAttempt::pass_signal(int signal) {
  if (signal == SIGSTOP || signal == SIGCONT) return workers_.set_suspended(signal == SIGSTOP);
  if (!logs_.empty()) report(Unheard{signal});  // The ranks are yet to start.
  user_signals_.pass(signal);
}

// The answer may be dropped as this object is freed.
void NodeAttempt::inspect(const Inspect& request) {
  const std::shared_ptr<Inspected> answer(new Inspected{request.round},
                                          [&core = core_, attempt = context_.world.attempt](Inspected* done) {
                                            core.report(attempt, std::move(*std::unique_ptr<Inspected>(done)));
                                          });
  for (const auto& feature : context_.features) feature->inspect(request, answer);
}

void NodeAttempt::count(const Count& request) {
  Progress answer{.round = request.round, .ranks = context_.node.workers};
  for (const auto& feature : context_.features) feature->count(request, answer);
  report(std::move(answer));
}

void NodeAttempt::note_terminated() {
  workers_.note_signalled();
  context_.is_asked_to_stop = true;
}

void NodeAttempt::stop(int signal) {
  context_.is_asked_to_stop = true;
  if (!std::exchange(context_.is_stopping, true)) {
    next_phase_ = nullptr;
    context_.agent.lasting<NodeSetup>().forget_handlers();
    slow_start_.reset();
    syncing_.reset();
    for (const auto& feature : context_.features) feature->on_stop();
  }
  workers_.stop(signal);
}

void NodeAttempt::free_ports() {
  std::erase_if(context_.features,
                [](const auto& feature) { return dynamic_cast<Service*>(feature.get()) != nullptr; });
  context_.ports = {};
}

void NodeAttempt::on_exit(int rank, int wait_status, std::optional<SpawnFailure> failure) {
  const bool may_hide = workers_.wrapped(rank) != nullptr && WIFEXITED(wait_status) && !tells_of_signal(wait_status);
  const auto own_status = may_hide ? read_program_status(context_.agent.scratch.folder_of(rank)) : 0;
  if (may_hide && wait_status == 0) {  // As py-spy's is, whatever has become of the program.
    const bool has_raised = context_.wrapping.python && context_.exceptions.contains(rank);
    wait_status = W_EXITCODE(std::max(own_status.value_or(1), has_raised ? 1 : 0), 0);
  }
  Exited exited{.rank = rank,
                .code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
                .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0,
                .is_cut_short = !own_status};
  if (failure) exited.spawn_error = explain_spawn_failure(context_.command, *failure);
  if (wait_status != 0) exited.symptom = context_.last_words(rank, exited.signal == 0 || exited.signal == SIGABRT);
  if (wait_status != 0 && !exited.symptom.is_raised) exited.symptom.shared_memory = measure_shared_memory();
  exited.debugging = context_.debugging_of(rank);
  // The kernel may have chosen a child, such as a data loader or the program under a wrapper script.
  const bool may_be_killed = exited.signal == SIGKILL || exited.is_cut_short ||
                             exited.code == kExitSignalBase + SIGKILL ||
                             join(exited.symptom.lines, "").find("Killed") != std::string::npos;
  exited.out_of_memory = may_be_killed && !context_.is_stopping && count_memory_kills() > memory_kills_;
  for (const auto& feature : context_.features) feature->on_exit(rank - context_.node.first_rank, wait_status);
  report(std::move(exited));
}

void NodeAttempt::on_log_failure(int error_number) {
  const JobSpec& job = context_.job;
  report(
      Warning{format("cannot write the logs in {} on {}: {}; the job goes on, and the gap will be marked",
                     quote(job.streams.log_directory.empty() ? job.torchrun.logs.directory : job.streams.log_directory),
                     context_.host, error_text(error_number))});
}

void NodeAttempt::survey_copy(const Hold& hold) {
  if (context_.job.sync.directory.empty() || context_.node.workers == 0) return;
  background_.run(context_.agent.lasting<NodeSync>().survey(),
                  [this, hold](CopySurveyed survey) { report(std::move(survey)); });
}

void NodeAttempt::clean_up(const std::vector<std::string>& stuck) {
  core_.on_processes_gone(stuck);
  output_.drain();
  const auto remove_scratch = [this](const Hold& hold) {
    const auto remove = [&scratch = context_.agent.scratch] {
      scratch.remove();
      return Done{};
    };
    background_.run(remove, [hold](Done) {});
  };
  run_phase(
      &Feature::finish,
      [this, remove_scratch] {
        run_phase(
            &Feature::release, [this] { core_.on_cleaned_up(); }, remove_scratch);
      },
      [this](const Hold& hold) {
        waits_for_files_ = is_making_files_ ? hold : nullptr;
        survey_copy(hold);
      });
}

void NodeAttempt::on_leave() {
  for (const auto& feature : context_.features) feature->on_leave();
}

}  // namespace dlrun
