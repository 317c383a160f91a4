// How a feature takes part in a node's attempt. A feature is a folder in launcher/features, with one line in list.inc
// there. CONTRIBUTING.md works through an example.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <typeindex>
#include <vector>

#include "machine/scratch.hpp"
#include "machine/wrappers.hpp"
#include "os/sockets.hpp"
#include "variables/ranks.hpp"
#include "workers/rank_streams.hpp"
#include "workers/workers.hpp"

namespace dlrun {

// The attempt goes on to its next phase once every copy of this has been dropped. A hook that needs time keeps one.
// Only the loop's thread may drop it. To fail the attempt instead, report Refused.
using Hold = std::shared_ptr<void>;

// How one rank starts.
struct RankStart {
  Command command;
  std::vector<int> cpus;  // Empty if it is not bound.
  int memory_node = -1;
};

// It is made anew for each attempt, and freed with it. Hooks run on the event loop, so none may block: slow work goes
// to a BackgroundTasks. Within a phase, features are called in the order of the list.
class Feature {
 public:
  virtual ~Feature() = default;

  // The phases of a start, in their order. A stop skips those that remain, and a spare gets only the first two.

  // The program has been found, and `command` is known.
  virtual void prepare(const Hold& /*hold*/) {}
  // Adds to what the head is told about the node.
  virtual void on_ready(Ready& /*ready*/) {}
  // `world` and `node` are known.
  virtual void place(const Hold& /*hold*/) {}
  // `scratch` exists, and so do the services.
  virtual void serve(const Hold& /*hold*/) {}
  // Every service is ready.
  virtual void before_spawn(const Hold& /*hold*/) {}
  // Adds to one rank's command. It is too late to refuse: other ranks may be running.
  virtual void equip(int /*local_rank*/, Command& /*command*/) {}
  // Starts a rank in a way of its own, from NodeContext::equip_rank.
  virtual std::optional<Child> spawn(int /*local_rank*/, Streams /*streams*/) { return std::nullopt; }

  // While the ranks run.

  // It gets those of every topic, in the order in which each node sent them, and none before serve() but on a spare.
  virtual void on_peer_message(const PeerMessage& /*message*/) {}
  // What a Python worker's hook has said, unless it is for the head or needs only an answer (protocol/hooks.hpp).
  virtual void on_hook_frame(int /*local_rank*/, const Fields& /*fields*/) {}
  // A hook has given its connection to whoever serves this frame. Keep a copy of `socket`, which is closed afterwards.
  virtual void on_hook_connection(int /*rank*/, const Fields& /*fields*/, int /*socket*/) {}
  // Adds what it knows of a rank to an inspection.
  virtual void describe(RankView& /*view*/) {}
  // The answer is sent when the last copy of it has been dropped.
  virtual void inspect(const Inspect& /*request*/, const std::shared_ptr<Inspected>& /*answer*/) {}
  // Adds what it knows of the ranks' collectives. The head asks only once it has had a Progress with round 0.
  virtual void count(const Count& /*request*/, Progress& /*answer*/) {}
  // Comes before the head hears of the exit.
  virtual void on_exit(int /*local_rank*/, int /*wait_status*/) {}
  // Children of the agent that outlive the attempt, and are left alone with all that they have started.
  virtual std::vector<pid_t> resident_children() const { return {}; }
  // For a child that is neither a rank nor a helper.
  virtual void on_other_exit(pid_t /*pid*/, int /*wait_status*/) {}

  // The end.

  virtual void on_stop() {}
  // No process is left: the time for last reports.
  virtual void finish(const Hold& /*hold*/) {}
  // Gives up what the next attempt will need.
  virtual void release(const Hold& /*hold*/) {}
  // The agent is about to exit, perhaps in the middle of the attempt. The loop has stopped, and this may block.
  virtual void on_leave() {}
};

// A feature that serves the workers' libraries. It is made just before serve(), and freed with its ports as soon as no
// rank is left in the whole job.
class Service : public Feature {};

// What lasts from one attempt to the next.
struct AgentContext {
  Contact contact;
  ScratchSpace& scratch;
  std::function<void(Report)> report;
  std::vector<std::function<void()>> on_leave;  // As Feature::on_leave.
  std::map<std::type_index, std::shared_ptr<void>> states;

  // The agent's one State, which is made from this context when it is first asked for.
  template <typename State>
  State& lasting() {
    auto& state = states[typeid(State)];
    if (!state) state = std::make_shared<State>(*this);
    return *static_cast<State*>(state.get());
  }
};

// The first node holds these from before any worker of the attempt starts anywhere.
struct HeldPorts {
  BoundSocket master;  // Listening if dlrun hosts the store.
  BoundSocket jax;
  BoundSocket horovod;  // Listening; only with --horovod-gloo.
};

// An exception that has ended a rank's Python program.
struct UncaughtException {
  pid_t pid = 0;  // Under a wrapper script, it is not the rank's own.
  Symptom symptom;
};

// What a feature knows of its node and its attempt. It outlives the feature.
struct NodeContext {
  AgentContext& agent;
  Workers& workers;
  WorkerOutput& output;
  std::function<void(Report)> report;
  JobSpec job;
  int index = 0;  // The agent's.
  std::string host;
  Timeouts timeouts;
  bool compares_python = false;

  // Filled in as the attempt goes on.
  HeldPorts ports;
  Command command;  // Every worker's, before its arguments and its rank's variables are added.
  Wrapping wrapping;
  Hardware hardware;
  World world;  // At first, only its attempt.
  NodePlan node;
  std::string scratch;  // The node's private folder, removed after the attempt.
  std::string client_address;
  std::map<int, Milliseconds> last_calls;       // By rank: when it last sent a request to the agent, or got an answer.
  std::map<int, UncaughtException> exceptions;  // By rank, like the next.
  std::map<int, Debugging> debugging;
  bool is_stopping = false;
  bool is_asked_to_stop = false;  // The ranks have had SIGTERM, perhaps from Slurm before the head has said so.

  std::vector<std::unique_ptr<Feature>> features;

  // Null if the job has no use for it.
  template <typename Kind>
  Kind* find() const {
    for (const auto& feature : features) {
      if (auto* found = dynamic_cast<Kind*>(feature.get())) return found;
    }
    return nullptr;
  }

  // To the node with that node rank, or to kEveryNode, which includes this one. Nodes have ranks from place() on, and
  // messages arrive from serve() on.
  void send_to_peer(std::string topic, int to, Fields fields) const {
    if (node.workers == 0) throw std::logic_error("a feature has called send_to_peer before place()");
    report(PeerMessage{world.attempt, std::move(topic), node.node_rank, to, std::move(fields)});
  }

  // The rank's command, without what features add to it.
  RankStart describe_rank(const NodePlan& plan, int local_rank) const;
  // With what they add. Call it once for each rank.
  RankStart equip_rank(int local_rank) const;
  // Executes that command, inside the rank's wrappers.
  Child spawn_plainly(int local_rank, Command equipped, Streams streams) const;

  // How a rank fares, by the exception that Python has told of, or else by its output. Unless it `has_exited` by its
  // own will, what it has printed does not count if it has gone on since.
  Symptom last_words(int rank, bool has_exited) const;
  Debugging debugging_of(int rank) const { return debugging.contains(rank) ? debugging.at(rank) : Debugging::kNone; }
  Milliseconds last_call(int rank) const { return last_calls.contains(rank) ? last_calls.at(rank) : 0; }
};

// The orders that belong to one feature, which defines the function.
void obey(AgentContext& agent, CheckOrder order);
void obey(NodeContext& context, Reserve order);
void obey(NodeContext& context, StandBy order);
void obey(NodeContext& context, FileOperation order);
void obey(NodeContext& context, const Reply& order);
void obey(NodeContext& context, WritesTaken order);
void obey(NodeContext& context, const HookAnswer& order);
void obey(NodeContext& context, const ToPrompt& order);

}  // namespace dlrun
