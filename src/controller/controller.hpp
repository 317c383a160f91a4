// The head's side of a job, as a state machine. It does no I/O and reads no clock: each call takes an event and
// the time, and returns what to do.
//
// It runs one Attempt after another. Between two, every node that can be reached must say that it has no process left,
// and every node that cannot must have had the time to notice and kill its own. So there are never two writers.
// That concerns the nodes that had a part in the attempt. A spare is never waited for.
//
// Where another head may arise, it begins an attempt only while enough voters are with it.

#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>
#include "base/signal_waves.hpp"
#include "controller/attempt.hpp"
#include "controller/attempt_recording.hpp"
#include "controller/node_selection.hpp"
#include "controller/replicator.hpp"
#include "recovery/script_recovery.hpp"
#include "recovery/unused_flags.hpp"

namespace dlrun {

class Controller {
 public:
  // `earlier` are the training calls of a requeued job's earlier runs.
  explicit Controller(JobSettings settings, ScriptHistory earlier = {}, Replicator::LinkAge link_age = nullptr);

  Actions begin(Milliseconds now);
  // In place of begin, for a head on a node. If the head has moved, link all of linked_members() before the next call.
  Actions inherit(Inheritance inheritance, Milliseconds now);
  std::vector<CallBack> linked_members() const;

  // Starts the clock of --start-timeout, unless it runs already. Time in a scheduler's queue comes before this.
  void expect_agents(Milliseconds now);

  // An agent's process has appeared. `name` is Slurm's, for a node that had none.
  void on_announced(int agent, const std::string& name);

  // A node has come late. Its agent is the next by number.
  Actions on_joined(Host host, Milliseconds now);

  Actions on_message(const ReportEnvelope& envelope, Milliseconds now);
  Actions on_failure(Error error, Milliseconds now);
  // The agent's bootstrap has failed.
  Actions on_host_failure(int agent, Error error, Milliseconds now);

  // SIGKILL stands for a second Ctrl-C.
  Actions on_stop_signal(int signal, Milliseconds now);
  // The same as SIGTERM, with this as the reason.
  Actions stop(Outcome reason, Milliseconds now);
  // One to pass on to the ranks.
  Actions on_signal(int signal, Milliseconds now);

  // Every branch of the tree has finished or is lost.
  Actions on_branches_done(Milliseconds now);

  // The job has no terminal any more. The head moves to a node if it may, and `secret` goes with it.
  Actions detach(std::string secret, Milliseconds now);

  Actions on_replicator_change(Milliseconds now);
  Replicator& replicator() { return replicator_; }
  const Replicator& replicator() const { return replicator_; }

  // Call on_time at deadline().
  Actions on_time(Milliseconds now);
  std::optional<Milliseconds> deadline() const;

  // For a running attempt. The handler may never be called, if the attempt ends first.
  Actions inspect(Inspect::Depth depth, Milliseconds limit, Inspections::Handler on_done, Milliseconds now);

  // While the ranks of a job that has been told to stop are leaving: how it ends, as far as that is known.
  std::optional<Conclude> foresee_conclusion() const;

  bool is_stopping() const { return phase_ != Phase::kAttempting && !restarts_; }
  bool are_all_cleared() const { return agents_.all_cleared(); }
  const std::vector<Host>& hosts() const { return settings_.hosts; }
  const Attempt& attempt() const { return *attempt_; }
  const ScriptRecovery& script() const { return script_; }
  // Saved through dlrun, or else by the script's framework. Empty for none.
  std::string newest_checkpoint() const;

 private:
  struct Memory;
  // The memory is replicated whenever this changes.
  using MemoryKey = std::tuple<int, bool, bool, bool, bool>;

  struct Move {
    enum class Stage { kWanted, kHoldingReports, kAwaitingOrders, kHandingOver };

    Stage stage = Stage::kWanted;
    std::string secret;
    std::set<int> awaited;
    std::set<int> held;
    int agent = 0;                       // It starts the next head.
    std::vector<ReportEnvelope> losses;  // They count only if that fails.
  };

  enum class Phase { kStanding, kAttempting, kClearing, kPausing, kDismissed, kConcluded };

  void begin_attempt(std::vector<int> participants);
  void make_attempt(int number, std::vector<int> participants);
  void feed(int agent, const Report& message);
  void ring_alarms();
  void on_report(int agent, const Report& message);
  void on_lost(int agent, const Lost& lost);
  void fail_by_loss(int agent, const std::string& reason);
  void call_back(int agent);
  void on_returned(int agent, const Returned& returned);
  void halt(Outcome outcome, int signal);
  Actions advance();
  void stop_attempt();
  bool may_restart(const Outcome& outcome) const;
  void dismiss();
  void conclude();
  AttemptRecord attempt_record() const;
  void record_attempt();
  void take_from_script();
  bool lacks_commits() const;
  Milliseconds start_limit() const;
  void check_start();
  void hang_up(bool only_on_silent);
  bool has_part(int agent) const;
  void on_provisioning(int agent, const Provisioning& progress);
  void on_ready(int agent, const Ready& ready);
  void prepare(int agent);

  // In controller_restarts.cpp.
  bool give_up();
  void plan_restart();
  void try_restart();

  // In controller_succession.cpp.
  std::string pack_memory() const;
  bool is_voter(int agent) const;
  void stand();
  void take_over();
  void on_superseded(const Superseded& objection);
  void resign(std::string successor);
  void on_lease_expired(int agent);
  void review_voters();
  void replicate();

  // In controller_move.cpp.
  bool has_move_reached(Move::Stage stage) const { return move_ && move_->stage >= stage; }
  void advance_move();
  void hold_reports(Move::Stage stage);
  void on_reports_held(int agent, Contact contact);
  void pause_move();
  void give_up_move(Error reason);
  Actions on_message_while_handing_over(const ReportEnvelope& envelope);
  void replay(int number, std::vector<int> participants, const AttemptRecording& recording);

  // In controller_spares.cpp.
  bool is_gathering() const;
  bool can_replace(const std::vector<int>& agents, int nodes) const;
  void note_answer();
  bool set_aside(int agent, const Error& refusal);
  void on_swap_time();
  void replace_unusable_nodes(bool is_last_chance = false);
  void change_participants(std::vector<int> participants);

  int fewest_nodes() const { return settings_.job.recovery.min_nodes.value_or(settings_.nodes); }
  std::string label(int agent) const { return host_label(settings_.hosts[agent], agent); }
  std::string labels(const std::vector<int>& agents) const;
  std::string what_delays_start() const;
  std::string what_delays_stop() const;

  JobSettings settings_;
  Outbox outbox_;
  AgentTable agents_;
  SignalWaves signals_;
  ScriptRecovery script_;
  UnusedFlags unused_flags_{settings_.job};
  Phase phase_ = Phase::kAttempting;
  std::unique_ptr<Attempt> attempt_;
  std::vector<AttemptRecord> records_;  // Of the attempts that have been cleared away.
  std::shared_ptr<Findings> findings_;  // Likewise.
  bool is_recorded_ = false;            // The present attempt.
  Outcome last_outcome_;                // Of the last one that is.

  std::optional<Outcome> halted_;  // Why there will be no further attempt, whatever this one's end.
  int stop_signal_ = 0;
  bool restarts_ = false;       // Another attempt follows this one.
  bool grows_ = false;          // It was ended only to take in more nodes.
  std::vector<int> newcomers_;  // The nodes that this attempt was begun to take in.
  int restarts_used_ = 0;
  int failures_in_a_row_ = 0;     // With no progress between them.
  std::vector<int> also_lost_;    // After the failure that is the cause.
  std::set<int> fell_silent_;     // The agent whose silence is the cause, and those that fell silent with it.
  Milliseconds silence_end_ = 0;  // Each link notices at a heartbeat of its own.

  std::vector<std::pair<int, Error>> refusals_;  // Of nodes that spares stand in for, until it is known that they can.
  std::vector<std::string> unfit_spares_;        // Warnings that wait for the launch.
  std::map<int, Provisioning> provisioning_;     // By agent: the latest of this attempt.
  bool has_hung_up_ = false;                     // On an agent that may still be there.

  Milliseconds last_answer_ = 0;           // When an agent last appeared or got ready.
  std::optional<Milliseconds> swap_time_;  // When to go on without those that have not.
  std::optional<Milliseconds> hang_up_time_;
  std::optional<Milliseconds> start_deadline_;
  std::optional<Milliseconds> notice_time_;  // When to say why the start or the stop is slow.
  std::optional<Milliseconds> growth_time_;
  Milliseconds restart_time_ = 0;
  std::optional<Milliseconds> shortage_deadline_;  // While there are too few nodes for another attempt.

  Replicator replicator_;
  std::optional<MemoryKey> replicated_key_;
  std::vector<OrderEnvelope> held_answers_;  // To hooks, until the memory is committed.
  std::optional<Milliseconds> review_time_;  // Of the voters. There are none before the first launch.
  bool is_end_known_ = false;  // The voters know that no further attempt is to come, so none of them takes over.
  bool has_resigned_ = false;

  // Of a head that has been started to take over.
  std::string former_host_;
  Milliseconds former_fence_ = 0;
  Milliseconds election_deadline_ = 0;

  std::optional<Move> move_;
  AttemptRecording recording_;
};

}  // namespace dlrun
