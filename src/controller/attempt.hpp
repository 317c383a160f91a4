#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "controller/inspections.hpp"
#include "controller/network_search.hpp"
#include "controller/reservation.hpp"
#include "coordinator/coordinator.hpp"
#include "diagnosis/collective_watch.hpp"
#include "diagnosis/gpu_faults.hpp"
#include "diagnosis/hang_detector.hpp"
#include "diagnosis/root_cause.hpp"

namespace dlrun {

class Audit;

// One try at the job, from Prepare until it is known how it ends. Stopping its processes is the Controller's work.
class Attempt {
 public:
  // `participants` are the agents that may get ranks, ascending.
  Attempt(Outbox& outbox, const JobSettings& settings, int number, std::vector<int> participants,
          OutputHistory earlier_output);
  ~Attempt();

  void on_message(int agent, const Report& message);
  // Call both at deadline(). The first is for the coordinator, and the second for the watchers.
  void ring_alarms();
  void on_time();
  // After a replay, in which the watchers have seen nothing.
  void watch_afresh() { hang_detector_.emplace(plan_, settings_.timeouts, outbox_.now); }
  std::optional<Milliseconds> deadline() const;

  // Of the ways to end, the first counts: whatever follows may be dlrun's own doing.
  void end(Outcome outcome);
  void fail(Cause cause);
  // Once it has ended: no call need wait for this agent or its ranks any more.
  void write_off(int agent);

  int number() const { return world_.attempt; }
  const std::vector<int>& participants() const { return participants_; }
  bool depends_on(int agent) const;
  bool has_launched() const { return hang_detector_.has_value(); }
  bool has_ended() const { return outcome_.has_value(); }
  // Its ranks run, and none has failed.
  bool is_steady() const { return has_launched() && !has_ended() && !root_cause_.is_open(); }
  bool has_failed() const { return outcome_ && outcome_->failure; }
  // The agent that could not get ready, if that ended it.
  std::optional<int> refuser() const { return refuser_; }
  std::vector<int> running_ranks() const;
  // Whether a checkpoint has been saved through dlrun in it.
  bool has_committed() const { return coordinator_ && coordinator_->newest_checkpoint() != world_.resume_from; }
  bool has_ranks() const { return running_count_ > 0; }

  OutputHistory output_history() const { return coordinator_ ? coordinator_->checkpoints().history : earlier_output_; }
  Milliseconds began() const { return began_; }
  // Once it has ended. Later exits add to it.
  AttemptRecord record() const;

  std::vector<int> unready_agents() const;
  // Empty while agents are unready.
  std::string what_delays_start() const;
  bool is_hashing() const { return coordinator_ && !has_launched() && coordinator_->is_hashing(); }
  bool waits_for_gpus() const { return reservation_ && reservation_->waits_on() != nullptr; }

  // These are meaningful once it has launched.
  const Plan& plan() const { return plan_; }
  const Coordinator* coordinator() const { return coordinator_ ? &*coordinator_ : nullptr; }
  const Audit* audit() const { return audit_.get(); }  // Null if no rank is guarded.
  const std::vector<Straggler>& stragglers() const { return collectives_.stragglers().found(); }
  Inspections& inspections() { return inspections_; }

 private:
  void on_ready(int agent, const Ready& ready);
  void check_pythons();
  void on_reserved(int agent, const Reserved& reserved);
  void search_network();
  void follow(NetworkSearch::Step step);
  void open_output(const NetworkSearch::Choice& network);
  void launch();
  void coordinate(const std::function<void(Coordinator&)>& event);
  void on_file_operation_done(int agent, FileOperationDone done);
  void fail_file_operations_of_lost_agents();
  void on_exited(const Exited& exited);
  void on_gpu_trouble(const GpuTrouble& trouble);
  void on_writes(int agent, const Writes& writes);
  void inspect_if_asked();
  void watch_collectives();
  void note_stall(std::optional<Standstill> stall);
  Milliseconds fault_time() const;
  CallState call_state();
  void take_verdict();
  bool is_rank(int rank) const { return rank >= 0 && rank < std::ssize(running_); }

  Outbox& outbox_;
  const JobSettings& settings_;
  const std::vector<int> participants_;
  const Milliseconds began_;
  const OutputHistory earlier_output_;
  std::map<int, Ready> ready_;
  Plan plan_;
  World world_;
  JobSpec job_;  // With the directories that the first node has, once there is a plan.
  std::optional<Reservation> reservation_;
  std::optional<NetworkSearch> search_;
  std::optional<Coordinator> coordinator_;
  Inspections inspections_{outbox_, plan_};
  RootCause root_cause_{plan_, settings_.timeouts.node, settings_.job.output.writer_rank};
  std::optional<HangDetector> hang_detector_;
  CollectiveWatch collectives_{plan_, settings_.timeouts};
  std::unique_ptr<Audit> audit_;
  GpuFaults gpu_faults_{plan_, settings_.timeouts};

  std::vector<bool> running_;
  int running_count_ = 0;
  std::vector<bool> was_running_;  // When it ended.
  std::set<int> written_off_;
  std::multimap<int, std::int64_t> open_file_operations_;  // By agent.
  std::optional<int> refuser_;
  std::optional<Outcome> outcome_;
  Milliseconds ended_ = 0;
};

}  // namespace dlrun
