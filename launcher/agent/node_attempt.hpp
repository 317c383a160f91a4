#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "node/agent_core.hpp"
#include "os/background.hpp"
#include "workers/feature.hpp"
#include "workers/rank_files.hpp"
#include "workers/user_signals.hpp"

namespace dlrun {

// This node's share of one attempt. It takes the features through their phases, starts the ranks, and cleans up.
class NodeAttempt {
 public:
  NodeAttempt(AgentCore& core, AgentContext& agent, const Adopt& place, Prepare preparation);
  ~NodeAttempt();

  void obey(Order order);
  void note_terminated();
  void reap() { workers_.reap(); }
  WorkerOutput& output() { return output_; }
  // It may block.
  void on_leave();

 private:
  // Calls `hook` for each feature, and `next` once none holds the phase.
  void run_phase(const std::function<void(Feature&, const Hold&)>& hook, std::function<void()> next,
                 const std::function<void(const Hold&)>& own_work = nullptr);
  void advance();
  void report(Report message);

  void get_snapshot(bool holds_ports);
  void prepare(bool holds_ports);
  void set_up();
  void find_program();
  void report_ready(std::vector<Interface> interfaces);
  void start(NodePlan plan);
  void warn_of_slow_start(Milliseconds time);
  void serve();
  void begin_delivering();
  void deliver(PeerMessage message);
  void on_served();
  void spawn_ranks();
  Child spawn_rank(int local_rank, Streams streams);

  void pass_signal(int signal);
  void inspect(const Inspect& request);
  void count(const Count& request);
  void stop(int signal);
  void free_ports();
  void on_exit(int rank, int wait_status, std::optional<SpawnFailure> failure);
  void on_log_failure(int error_number);
  void survey_copy(const Hold& hold);
  void clean_up(const std::vector<std::string>& stuck);

  AgentCore& core_;
  Timer hold_dropped_{[this] { advance(); }};  // Before all that may keep a Hold.
  std::weak_ptr<void> hold_;
  std::function<void()> next_phase_;
  Workers workers_;
  UserSignals user_signals_{workers_, [this](int signal) { report(Unheard{signal}); }};
  WorkerOutput output_;
  RankInput input_;
  std::vector<Logs> logs_;  // Until the ranks start.
  std::vector<PeerMessage> early_messages_;
  std::int64_t memory_kills_ = 0;  // Before the ranks started.
  bool has_refused_ = false;
  bool is_serving_ = false;
  bool is_making_files_ = false;
  Hold waits_for_files_;
  std::optional<Timer> slow_start_;
  Timer sweep_;
  NodeContext context_;
  std::shared_ptr<void> syncing_;
  BackgroundTasks background_;
};

}  // namespace dlrun
