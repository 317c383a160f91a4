// A job on a simulated cluster. The Controller, the tree's Branches and every AgentCore are the real ones; only the
// links, the machines and the ranks are made up. Each attempt gets at most one fault, which its other ranks may die
// of, in any order. Old attempts' messages are replayed. A host may also be bad from the start.
#pragma once

#include <deque>

#include "controller/controller.hpp"
#include "machine.hpp"

namespace dlrun::sim {

enum class Fault {
  kNone,
  kExit,
  kSegfault,
  kSlowRaise,
  kFreeze,
  kSilentHang,
  kPowerOff,
  kPartition,  // Both ways or one, and it heals.
  kAgentKilled,
  kWatchdogKilled,
  kCtrlC,
  kHeadKilled,
  kCancel,  // Slurm signals every process, and kills the head.
};

enum class BadHost {
  kRefusesLogin,
  kBlackHole,
  kSlowLogin,
  kNeverReady,  // Its agent runs, but its file system stalls.
  kUnfit,
  kDiesIdle,  // At some moment when it has no rank, and is not about to get one.
};

struct Injection {
  Fault fault = Fault::kNone;
  int agent = 0;
  int rank = -1;
  Milliseconds time = 0;
};

// How many of a campaign's schedules to run: DLRUN_SIM_SCHEDULES can lower the number.
unsigned schedules(unsigned all);

class Cluster {
 public:
  static constexpr int kWorkers = 2;
  static constexpr int kReplayedStatus = 99;
  static constexpr Milliseconds kRunTime = kHour;
  static constexpr Milliseconds kNever = 1000 * kHour;

  // Attempt i gets faults[i], if there is one. With kCancel among them, the agents are tasks of Slurm.
  Cluster(unsigned seed, int nodes, Recovery recovery, std::vector<Fault> faults, int fan_out = 2);

  // Fails the test if a rank starts beside one of an earlier attempt, the job does not end exactly once, or a rank or
  // an agent is left.
  void run();

  std::map<int, BadHost> bad_hosts;  // By agent. Set before run().

  Conclude conclusion;
  std::vector<Milliseconds> waits;    // Before each launch and before the end: since a rank last ran.
  std::map<int, Injection> injected;  // By attempt.
  std::vector<std::string> said;
  int started_ranks = 0;
  int killed_ranks = 0;
  int returns = 0;  // Of agents that were called back.
  Milliseconds last_rank_time = 1;

  // For the machines.
  bool is(int agent, BadHost kind) const { return bad_hosts.contains(agent) && bad_hosts.at(agent) == kind; }
  // `caller` is null for the head.
  std::shared_ptr<void> dial(SimulatedNode* caller, const Member& callee, Milliseconds limit,
                             Branches::OnDialled on_done);
  void on_rank_start(int attempt);
  void on_rank_end(bool was_killed);

  Clock clock;
  bool is_stalled = false;

 private:
  // Unless the head has gone by then.
  void after(Milliseconds delay, std::function<void()> event);
  void log_in(int agent);
  void die_when_idle(int agent);
  void on_report(const ReportEnvelope& report);
  void perform(Actions actions);
  void call_back(const CallBack& call, Milliseconds until);
  void end_head(bool dismisses);
  void inject(int attempt, const Plan& plan);
  void strike(int attempt, const Plan& plan, const Injection& cause);
  void fell_the_others(int attempt, const Plan& plan, int culprit, Symptom::Kind symptom, Milliseconds delay);

  std::vector<Fault> faults_;
  JobSettings settings_;
  Controller controller_;
  Alarm alarm_;
  Branches branches_;
  std::vector<SimulatedLink::Pointer> links_;  // The head's.
  std::deque<SimulatedNode> machines_;
  std::map<int, std::shared_ptr<void>> calls_;
  std::vector<ReportEnvelope> recorded_;
  int alive_attempt_ = 0;
  int alive_ranks_ = 0;
  bool has_head_ = true;
};

}  // namespace dlrun::sim
