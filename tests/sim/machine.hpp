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

  // Faults.
  void cut_links(bool inbound, bool outbound);
  void power_off();
  void kill_agent();
  void kill_watchdog() { core_.on_watchdog_gone(); }
  void terminate_step();

  bool runs_agent() const { return runs_agent_; }
  bool has_children() const { return has_children_; }

  std::map<int, Rank> ranks;
  std::vector<SimulatedLink::Pointer> links;
  Milliseconds reachable_from = 0;

 private:
  Milliseconds now() const override;
  void wake_at(std::optional<Milliseconds> time) override { alarm_.set(time); }
  void on_adopted(const Adopt& adoption) override;
  std::shared_ptr<void> dial(const Member& child, Milliseconds limit, Branches::OnDialled on_done) override;
  void stop_listening() override { listens_ = false; }
  void watch_starter() override {}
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
  void inspect(const Inspect& request);
  void advance_stop();
  void ask_ranks_to_stop();

  Cluster& cluster_;
  int index_;
  AgentCore core_;
  Alarm alarm_;
  std::optional<StopSequence> stop_;
  Milliseconds grace_ = 0;
  int attempt_ = 0;
  int preparations_ = 0;
  bool runs_agent_ = false;
  bool listens_ = true;
  bool has_children_ = false;
  bool are_processes_gone_ = false;
};

}  // namespace dlrun::sim
