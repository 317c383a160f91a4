// A job on a simulated cluster. The Controller, the tree's Branches and every AgentCore are the real ones; only the
// links, the machines and the ranks are made up. Each attempt gets at most one fault, which its other ranks may die
// of, in any order. Old attempts' messages are replayed. A host may also be bad from the start.
#pragma once

#include <deque>
#include <set>

#include "head.hpp"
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

// These come at any time, and concern the head that was started last.
enum class HeadFault {
  kPowerOff,
  kKilled,
  kCutOff,   // With some of the nodes, for a while.
  kDetach,   // No fault: the user asks for it.
  kAnyNode,  // Some other host loses power, or is cut off.
};

inline constexpr int kLaptop = -1;  // A host that is no node.

struct Options {
  int fan_out = 2;
  bool has_successors = false;
  int head_host = kLaptop;
  bool shares_directory = false;
  Milliseconds run_time = kHour;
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

// How many of a campaign's schedules to run: DLRUN_SIM_PERCENT of them.
unsigned schedules(unsigned all);

class Cluster {
 public:
  static constexpr int kWorkers = 2;
  static constexpr int kReplayedStatus = 99;
  static constexpr Milliseconds kNever = 1000 * kHour;

  // Attempt i gets faults[i], if there is one. With kCancel among them, the agents are tasks of Slurm.
  Cluster(unsigned seed, int nodes, Recovery recovery, std::vector<Fault> faults, Options chosen = {});

  // Fails the test if a rank starts beside one of an earlier attempt, the job does not end exactly once, or a rank or
  // an agent is left.
  void run();

  std::map<int, BadHost> bad_hosts;  // By agent. Set before run().

  // In the order of time. With `awaits_successor`, it comes soon after the next head has been started.
  struct Blow {
    HeadFault fault;
    Milliseconds delay = 0;  // After the first launch, or the blow before.
    bool awaits_successor = false;
  };
  std::deque<Blow> blows;  // Set before run().

  Conclude conclusion;  // Of the head that had the job last.
  int takeovers = 0;
  int moves = 0;
  std::vector<Milliseconds> launch_times;
  Milliseconds last_blow_time = 0;
  std::string log;                    // Of a detached job. Each line is "NODE NUMBER".
  std::map<int, int> printed_lines;   // By node.
  std::vector<Milliseconds> waits;    // Before each launch and before the end: since a rank last ran.
  std::map<int, Injection> injected;  // By attempt.
  std::vector<std::string> said;
  int started_ranks = 0;
  int killed_ranks = 0;
  int returns = 0;  // Of agents that were called back.
  Milliseconds last_rank_time = 1;

  // For the machines and the heads.
  bool is(int agent, BadHost kind) const { return bad_hosts.contains(agent) && bad_hosts.at(agent) == kind; }
  bool runs_agent(int agent) const { return machines_.at(agent).runs_agent(); }
  Milliseconds reachable_from(int one_host, int other_host) const;
  std::shared_ptr<void> dial(int caller, const Member& callee, Milliseconds limit, Branches::OnDialled on_done);
  // `mark` is what others find afterwards.
  void ask_witness(int host, const std::string& file, Witness mark, std::function<void(Witness)> on_done);
  void start_head(int host, const std::string& inheritance);
  void on_rank_start(std::int64_t term, int attempt);
  void on_rank_end(bool was_killed);
  void on_launch(SimulatedHead& head, const Launched& launched);
  void on_takeover(const SimulatedHead& head);
  void write_log(const OutputReplicated& piece);
  void on_conclusion(SimulatedHead& head, Conclude end);
  void end_head(SimulatedHead& head, bool dismisses);
  void on_head_exit(int host);

  const Options options;
  Clock clock;
  bool is_stalled = false;
  int saves = 0;
  std::int64_t confirmed_save = 0;  // The script may have removed those before it.

 private:
  struct Wire {
    int caller;
    int callee;
    std::weak_ptr<SimulatedLink> near;
    std::weak_ptr<SimulatedLink> far;
  };

  struct Partition {
    std::set<int> side;
    Milliseconds until;
  };

  // The first head.
  Controller& controller() { return heads_.front().controller; }
  void perform(Actions actions) { heads_.front().perform(std::move(actions)); }
  // Unless that has gone by then.
  void after(Milliseconds delay, std::function<void()> event);

  void log_in(int agent);
  void die_when_idle(int agent);
  void cut_off(std::set<int> side, Milliseconds time, bool inbound = true, bool outbound = true);
  void power_off(int host);
  void inject(int attempt, const Plan& plan);
  void strike(int attempt, const Plan& plan, const Injection& cause);
  void fell_the_others(int attempt, const Plan& plan, int culprit, Symptom::Kind symptom, Milliseconds delay);
  void plan_blow(bool has_successor);
  void deal_blow(HeadFault fault);

  std::vector<Fault> faults_;
  JobSettings settings_;
  std::deque<SimulatedNode> machines_;
  std::deque<SimulatedHead> heads_;
  std::vector<Wire> wires_;
  std::vector<Partition> partitions_;
  std::map<std::string, Witness> witnesses_;
  int file_server_ = kLaptop;                   // It is on the side of this host.
  std::pair<std::int64_t, int> alive_attempt_;  // With its head's term.
  std::int64_t leading_term_ = 0;
  std::optional<std::int64_t> concluding_term_;
  int alive_ranks_ = 0;
  bool is_blow_due_ = false;
};

}  // namespace dlrun::sim
