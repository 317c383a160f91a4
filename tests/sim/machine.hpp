// A node for the simulator: the real AgentCore and StopSequence, over ranks that are only entries in a table.
#pragma once

#include "network.hpp"
#include "node/agent_core.hpp"
#include "node/stop_sequence.hpp"

namespace dlrun::sim {

class Cluster;

class SimulatedNode final : private NodeSystem {
 public:
  struct Rank {
    bool was_asked_to_stop = false;
    RankState state = RankState::kSleeping;
    Symptom::Kind symptom = Symptom::Kind::kNone;
  };

  SimulatedNode(Cluster& cluster, int index, AgentCore::Setup setup);

  void start_agent();
  // Takes a call, unless nobody listens.
  bool accept(const SimulatedLink::Pointer& link);
  void exit_rank(int attempt, Exited exited);
  // The ssh session or srun ends, and first says so in a byte if it `dismisses`.
  void end_starter(bool dismisses);

  void on_head_exit();

  // Faults.
  void kill_agent();
  void kill_watchdog() { core_.on_watchdog_gone(); }
  void terminate_step();

  bool runs_agent() const { return runs_agent_; }
  bool is_adopted() const { return is_adopted_; }
  bool has_children() const { return has_children_; }

  std::map<int, Rank> ranks;

 private:
  Milliseconds now() const override;
  void wake_at(std::optional<Milliseconds> time) override { alarm_.set(time); }
  void on_adopted(const Adopt& adoption) override;
  std::shared_ptr<void> dial(const Member& child, Milliseconds limit, Branches::OnDialled on_done) override;
  void stop_listening() override { listens_ = false; }
  Contact listen() override;
  void watch_starter() override {}
  void outlive_starter() override {}
  void start_head(std::string inheritance) override;
  void ask_witness(const std::string& file, std::function<void(Witness)> on_done) override;
  void leave() override { kill_agent(); }
  void obey(Order order) override;
  void note_terminated() override;
  void resume_output() override {}
  bool is_output_drained() const override { return true; }

  // Unless the agent or its attempt has gone by then.
  void after(Milliseconds delay, std::function<void()> event);
  void report(Report report) { core_.report(attempt_, std::move(report)); }
  std::string address() const;
  void prepare(const Prepare& order);
  void start(const NodePlan& plan);
  void print_and_save();
  void inspect(const Inspect& request);
  void advance_stop();
  void ask_ranks_to_stop();

  Cluster& cluster_;
  int index_;
  AgentCore core_;
  Alarm alarm_;
  std::optional<StopSequence> stop_;
  std::vector<std::weak_ptr<AbstractLink>> calls_;
  std::vector<SimulatedLink::Pointer> callers_;
  Milliseconds grace_ = 0;
  std::int64_t term_ = 0;          // Of its head.
  std::int64_t attempt_term_ = 0;  // Of the one that began its attempt.
  bool is_adopted_ = false;
  int attempt_ = 0;
  int preparations_ = 0;
  bool runs_agent_ = false;
  bool listens_ = true;
  bool has_children_ = false;
  bool are_processes_gone_ = false;
};

}  // namespace dlrun::sim
