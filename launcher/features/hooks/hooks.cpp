// The node's end of protocol/hooks.hpp. It follows the steps of each training, and passes most of the rest to the head.

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "diagnosis/symptoms.hpp"
#include "features/hooks/collective_counts.hpp"
#include "features/hooks/missing_hooks.hpp"
#include "features/hooks/open_saves.hpp"
#include "features/hooks/timing.hpp"
#include "machine/shared_memory.hpp"
#include "net/secret.hpp"
#include "os/background.hpp"
#include "os/buffered_socket.hpp"
#include "os/processes.hpp"
#include "os/sockets.hpp"
#include "recovery/script_recovery.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

// The address is the same in every attempt, since processes for the next one may be started ahead.
struct Listener {
  explicit Listener(const AgentContext& /*agent*/) {}

  std::string address = format("dlrun-hooks-{:016x}", random_id());
  Watch watch{listen_on_abstract_address(address), [this] { on_call(); }};
  std::function<void()> on_call;
};

Fields describe_store(const NodeContext& context) {
  const JobSpec& job = context.job;
  const World& world = context.world;
  if (!job.frameworks.hosts_store) return {"none"};
  return {std::to_string(context.node.node_rank),
          job.torchrun.run_id.value_or(job.id),
          std::to_string(world.ports.master),
          world.master_address,
          world.hosts.front(),
          lookup(job.overrides, "MASTER_ADDR").value_or(world.master_name)};
}

class Hooks : public Feature {
 public:
  explicit Hooks(NodeContext& context) : context_(context), listener_(context.agent.lasting<Listener>()) {
    listener_.on_call = [this] { accept_connections(); };
    listener_.watch.want({.read = true});
  }

  void prepare(const Hold& /*hold*/) override { context_.command.environment["DLRUN_HOOKS"] = listener_.address; }
  void before_spawn(const Hold& /*hold*/) override { missing_hooks_warning_.emplace(context_); }
  void on_stop() override { missing_hooks_warning_.reset(); }
  void count(const Count& request, Progress& answer) override { collectives_.count(request, answer); }
  void describe(RankView& view) override;
  void inspect(const Inspect& request, const std::shared_ptr<Inspected>& answer) override {
    collectives_.inspect(request, answer);
  }
  void on_exit(int local_rank, int wait_status) override {
    has_failed_ |= wait_status != 0;
    read_all();
    collectives_.on_exit(context_.node.first_rank + local_rank, wait_status);
  }
  void finish(const Hold& hold) override;
  void obey(const HookAnswer& answer);

 private:
  struct Connection {
    std::unique_ptr<BufferedSocket> socket;
    pid_t pid = 0;
    int rank = 0;
    bool is_saving = false;
    bool is_given_away = false;

    // Of a training.
    std::string group;
    std::int64_t tick = 0;
    std::optional<std::string> step;
    bool catches = false;
    bool waits = false;  // It has had SIGTERM, and stays at its tick.
    bool is_held = false;
    bool awaits_tick = false;

    CollectiveCounts::Speaker speaker() const { return {socket.get(), pid, rank}; }
  };

  void accept_connections();
  std::optional<int> rank_of(pid_t pid) const;
  void read(std::int64_t number);
  void read_all();
  void on_frame(std::int64_t number, Connection& connection, Fields fields);
  void on_step(Connection& connection, const Fields& fields);
  void hold(const std::string& group);
  void tell_head(Fields fields) const {
    context_.report(HookCall{kAgentItself, context_.node.first_rank, std::move(fields)});
  }

  NodeContext& context_;
  Listener& listener_;
  BackgroundTasks background_;
  std::optional<MissingHooksWarning> missing_hooks_warning_;
  CollectiveCounts collectives_{context_};
  std::map<std::int64_t, Connection> connections_;
  std::int64_t last_number_ = kAgentItself;
  OpenSaves open_saves_;
  Timing timing_{context_};
  bool has_failed_ = false;
};

void Hooks::accept_connections() {
  while (Descriptor socket = accept_own_user(listener_.watch.descriptor())) {
    const pid_t pid = process_at_other_end(socket.get());
    const auto rank = rank_of(pid);
    if (!rank) continue;
    const std::int64_t number = ++last_number_;
    connections_[number] = {std::make_unique<BufferedSocket>(std::move(socket), [this, number] { read(number); }), pid,
                            *rank};
  }
}

std::optional<int> Hooks::rank_of(pid_t pid) const {
  for (; pid > 1 && pid != getpid(); pid = parent_of_process(pid)) {
    if (const auto rank = context_.workers.rank_of_session(getsid(pid))) return rank;
    if (const auto rank = context_.workers.rank_of_session(pid)) return rank;
  }
  return std::nullopt;
}

void Hooks::read(std::int64_t number) {
  Connection& connection = connections_.at(number);
  bool is_broken = false;
  while (!is_broken && connection.socket->receive()) {
    auto frame = take_fields(connection.socket->incoming());
    for (; frame && *frame && !(*frame)->empty(); frame = take_fields(connection.socket->incoming()))
      on_frame(number, connection, std::move(**frame));
    is_broken = !frame || *frame || connection.is_given_away;
  }
  if (!is_broken && !connection.socket->has_ended()) return;
  if (connection.is_saving) context_.report(HookCall{number, connection.rank, {"closed"}});
  if (connection.step) tell_head({"reached", *connection.step});
  collectives_.on_closed(connection.speaker());
  connections_.erase(number);
}

void Hooks::read_all() {
  for (auto next = connections_.begin(); next != connections_.end();) read((next++)->first);
}

void Hooks::on_frame(std::int64_t number, Connection& connection, Fields fields) {
  timing_.on_frame(connection.rank, fields);
  if (collectives_.on_frame(connection.speaker(), fields)) return;
  const std::string& name = fields[0];
  if (name == "step" && fields.size() == 4) return on_step(connection, fields);
  if (name == "warn" && fields.size() == 2) return context_.report(Warning{printable(fields[1])});
  if (name == "store") return connection.socket->send(encode_fields(describe_store(context_)));
  if (name == "hello") {
    const int writer = context_.job.guards.writer_only.empty() ? -1 : context_.job.output.writer_rank;
    return connection.socket->send(encode_fields({std::to_string(connection.rank), std::to_string(context_.world.size),
                                                  std::to_string(context_.world.attempt), std::to_string(writer)}));
  }
  if (name == "prompt") {
    connection.is_given_away = true;
    for (const auto& feature : context_.features)
      feature->on_hook_connection(connection.rank, fields, connection.socket->descriptor());
    return;
  }
  if (name == "traceback" && fields.size() == 2) {
    UncaughtException& raised = context_.exceptions[connection.rank] = {connection.pid, read_traceback(fields[1])};
    raised.symptom.shared_memory = measure_shared_memory();  // The rank's exit will free some.
    return connection.socket->send(encode_fields({"ok"}));
  }
  if ((name == "stage" || name == "provisional") && fields.size() == 3) {
    (name == "stage" ? open_saves_.stages : open_saves_.marks)[fields[2]] = fields[1];
    connection.socket->send(encode_fields({"ok"}));
  }
  if (name == "append" && fields.size() == 3) {
    if (const auto size = parse_natural(fields[2])) open_saves_.appended[fields[1]] = *size;
    connection.socket->send(encode_fields({"ok"}));
  }
  if (name == "backup" && fields.size() == 3) {
    open_saves_.backups[fields[2]] = fields[1];
    connection.socket->send(encode_fields({"ok"}));
  }
  if (name == "opened" && fields.size() == 3) open_saves_.opened[fields[2]] = fields[1];
  if (name == "unstage" && fields.size() == 2) open_saves_.close(fields[1]);
  if (!ScriptRecovery::takes(name)) {
    for (const auto& feature : context_.features)
      feature->on_hook_frame(connection.rank - context_.node.first_rank, fields);
    return;
  }
  connection.is_saving |= name == "save";
  if (name == "train" && fields.size() > 1) connection.group = fields[1];
  context_.report(HookCall{number, connection.rank, std::move(fields)});
}

void Hooks::on_step(Connection& connection, const Fields& fields) {
  context_.last_calls[connection.rank] = monotonic_now();
  connection.tick = parse_natural(fields[1]).value_or(0);
  connection.step = fields[2];
  connection.catches = !fields[3].empty();
  connection.waits = fields[3] == "signalled";
  if (connection.waits && !connection.is_held) tell_head({"signalled", connection.group});
}

// A framework's count goes on from its checkpoint, so it is preferred to the optimizer's.
void Hooks::describe(RankView& view) {
  collectives_.describe(view);
  for (const auto& [number, connection] : connections_) {
    if (connection.rank == view.rank && connection.step) view.activity.step = parse_natural(*connection.step);
  }
}

// It tells before it reads, and a training does the reverse. So each will notice at its next tick, if not at this one.
void Hooks::hold(const std::string& group) {
  read_all();
  for (auto& [number, connection] : connections_) {
    if (connection.group != group || !connection.catches || std::exchange(connection.is_held, true)) continue;
    connection.awaits_tick = true;
    connection.socket->send(encode_fields({"hold"}));
  }
  read_all();
  int count = 0;
  std::int64_t tick = 0;
  for (const auto& [number, connection] : connections_) {
    if (connection.group != group || !connection.awaits_tick) continue;
    ++count;
    tick = std::max(tick, connection.tick + (connection.waits ? 0 : 1));
  }
  tell_head({"held", group, std::to_string(count), std::to_string(tick)});
}

void Hooks::obey(const HookAnswer& answer) {
  const Fields& fields = answer.fields;
  if (const auto found = connections_.find(answer.connection); found != connections_.end()) {
    found->second.is_saving &= fields != Fields{"done"};
    found->second.socket->send(encode_fields(fields));
  }
  if (answer.connection != kAgentItself) return;
  if (fields.at(0) == "hold") return hold(fields.at(1));
  read_all();
  for (auto& [number, connection] : connections_) {
    // Without the hook, SIGTERM would have ended it as abruptly.
    if (fields[0] == "no_save" && connection.catches) kill(connection.pid, SIGKILL);
    if (fields[0] == "stop_at" && connection.group == fields.at(1) && std::exchange(connection.awaits_tick, false))
      connection.socket->send(encode_fields({fields.at(2)}));
  }
}

void Hooks::finish(const Hold& hold) {
  read_all();
  if (open_saves_.is_empty()) return;
  background_.run([saves = open_saves_, has_failed = has_failed_] { return saves.tidy_up(has_failed); },
                  [this, hold](const std::set<std::string>& warnings) {
                    for (const auto& warning : warnings) context_.report(Warning{warning});
                  });
}

}  // namespace

std::unique_ptr<Feature> make_hooks(NodeContext& context) {
  return context.job.frameworks.hooks ? std::make_unique<Hooks>(context) : nullptr;
}

void obey(NodeContext& context, const HookAnswer& order) {
  if (auto* hooks = context.find<Hooks>()) hooks->obey(order);
}

}  // namespace dlrun
