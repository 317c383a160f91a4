// What the job's state machines are given, and what they ask the head to do.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/commit.hpp"
#include "diagnosis/cause.hpp"
#include "diagnosis/stragglers.hpp"
#include "plan/placement.hpp"
#include "protocol/messages.hpp"
#include "recovery/trainings.hpp"

namespace dlrun {

struct Findings;

struct JobSettings {
  std::vector<Host> hosts;  // One for each agent. The spares come last.
  Shape shape;
  JobSpec job;
  InterfaceFilter interfaces;
  Timeouts timeouts;
  bool one_machine = false;
  bool under_slurm = false;  // The agents are tasks of srun.
  int nodes = 0;             // How many an attempt should have; 0 for all.
  bool nodes_join = false;   // They come by themselves, and are not called back.
  bool nodes_may_come_late = false;
  bool has_successors = false;  // A node may take over from the head.
  bool may_move = false;        // The head is on no node of the job, and moves to one when the job is detached.
  std::string head_host;

  // Those of the first attempt.
  std::vector<Host> working_hosts() const;
};

// How an attempt or a job ended.
struct Outcome {
  std::optional<Error> failure;  // Absent on success. A failure without a message is reported by its status alone.
  std::optional<Cause> cause;    // Absent too if the job was stopped, or could not be set up.
  bool was_stopped = false;

  int exit_status() const { return failure ? failure->status : 0; }
};

Outcome failed_by(Cause cause);

// `host` is where the signal arrived, or empty for the head itself.
Outcome stopped_by_signal(int signal, const std::string& host);

struct Say {
  std::string text;
  bool is_warning = false;  // Even -q shows it.
};

// An attempt's workers are being started.
struct Launched {
  Plan plan;
  World world;
};

// Keep calling this lost agent, and link it directly if it answers.
struct CallBack {
  int agent = 0;
  Member member;
};

// This agent may never come. Link the others of its branch without it.
struct Bypass {
  int agent = 0;
};

// The job is ending, and these agents have no part in it. Close their links, without waiting for an answer.
struct HangUp {
  std::vector<int> agents;  // Ascending.
};

// For a requeued job. No hook may get an answer that follows this before these are on disk.
struct StoreTrainings {
  ScriptHistory history;
};

// These bytes of a detached job's log would outlast the head.
struct OutputReplicated {
  std::int64_t offset = 0;
  std::string bytes;
};

// Try to make this file in the head's name, and tell the Controller.
struct AskWitness {
  std::string file;
};

// This head has been elected, and the job is its own from now on.
struct TookOver {};

// The head stays where it is.
struct NotMoved {
  Error reason;
};

// The last action, in place of Conclude: leave, and let the job's processes be.
struct Resign {
  std::string successor;  // Its host; empty if this head was never elected.
};

struct AttemptRecord {
  int number = 0;
  std::vector<std::string> hosts;
  int world_size = 0;  // 0 if no worker was started.
  std::string resumed_from;
  Milliseconds duration = 0;
  Outcome outcome;
  std::vector<SuspectCheckpoint> suspect_checkpoints;
  std::string last_checkpoint;  // The job's, at the attempt's end.
};

struct AttemptBegan {
  int number = 0;
};

// The ranks have stood still for so long that the user was told.
struct Stalled {
  Milliseconds duration = 0;
  Milliseconds ago = 0;  // Its end.
};

// It is known how the attempt ends. Its ranks have yet to be stopped.
struct AttemptEnded {
  Outcome outcome;
  Milliseconds unnoticed = 0;  // How long ago its fault began.
};

// Its ranks are gone, and another attempt is to follow.
struct AttemptCleared {
  AttemptRecord record;
  std::shared_ptr<const Findings> findings;  // So far. Null if no rank was guarded.
};

// For the job's journal.
struct Milestone {
  std::variant<AttemptBegan, Commit, Straggler, Stalled, AttemptEnded, AttemptCleared> what;
};

// The last action: close the links and report.
struct Conclude {
  Outcome outcome;
  std::vector<AttemptRecord> attempts;
  bool any_node_lost = false;
  std::shared_ptr<const Findings> findings;  // Null if no rank was guarded.
  bool may_go_on_elsewhere = false;          // Under a head that this one cannot hear of.
};

using Action = std::variant<OrderEnvelope, Say, Launched, CallBack, Bypass, HangUp, StoreTrainings, OutputReplicated,
                            AskWitness, TookOver, NotMoved, Resign, Milestone, Conclude>;
using Actions = std::vector<Action>;

// The time of the present event, and the actions that it has led to so far.
struct Outbox {
  Milliseconds now = 0;
  Actions actions;

  void send(int agent, Order message);
  void say(std::string text);
  void warn(std::string text);
  void note(Milestone milestone);
};

}  // namespace dlrun
