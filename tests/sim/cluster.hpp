// A modelled cluster around the real Controller. Agents form a tree and answer in order after random delays. Each
// attempt gets at most one fault, which its other ranks may die of, in any order. Old attempts' messages are replayed.
// A host may also be bad from the start.
#pragma once

#include <functional>
#include <map>
#include <random>
#include <set>

#include "controller/controller.hpp"
#include "plan/tree.hpp"

namespace dlrun::sim {

enum class Fault { kNone, kExit, kSegfault, kSlowRaise, kFreeze, kSilentHang, kPowerOff, kPartition, kCtrlC };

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
};

class Cluster {
 public:
  static constexpr int kWorkers = 2;
  static constexpr int kReplayedStatus = 99;

  // Attempt i gets faults[i], if there is one.
  Cluster(unsigned seed, int nodes, Recovery recovery, std::vector<Fault> faults, int fan_out = 2);

  // Fails the test if a rank starts beside one of an earlier attempt, or the job does not end exactly once.
  void run();

  std::map<int, BadHost> bad_hosts;  // By agent. Set before run().

  Conclude conclusion;
  std::vector<Milliseconds> waits;    // Before each launch and before the end: since a rank last ran.
  std::map<int, Injection> injected;  // By attempt.
  std::vector<std::string> said;
  int started_ranks = 0;

 private:
  struct Rank {
    RankState state = RankState::kSleeping;
    Symptom::Kind symptom = Symptom::Kind::kNone;
  };

  struct Agent {
    int end = 0;  // Of its branch.
    int depth = 1;
    int attempt = 0;
    int epoch = 0;  // Of its link; a message of another is lost.
    Branch branch;  // The launcher's that holds it.
    bool announced = false;
    bool waiting = true;  // For its first link.
    std::vector<std::shared_ptr<const Order>> unsent;
    bool linked = true;
    bool missed = false;  // The launcher has heard of its loss.
    bool direct = false;
    bool finished = false;
    bool stopping = false;
    bool dismissed = false;
    Milliseconds reachable_from = 0;
    Milliseconds last_up = 0;
    Milliseconds last_down = 0;
    std::map<int, Rank> ranks;
  };

  int lay_out(const std::vector<Branch>& branches, int fan_out);
  bool is(int agent, BadHost kind) const { return bad_hosts.contains(agent) && bad_hosts.at(agent) == kind; }
  void log_in(int agent);
  void link_what_is_known(Branch branch);
  void bypass(int agent);
  void hang_up(const std::vector<int>& agents);
  void die_when_idle(int agent);
  int pick(Milliseconds end) { return static_cast<int>(random_() % end); }
  void after(Milliseconds delay, std::function<void()> event) { events_.emplace(now_ + delay, std::move(event)); }
  void perform(const Actions& actions);
  void send_down(int agent, const std::shared_ptr<const Order>& message);
  void report(int agent, Report message);
  void obey(int agent, const Order& message);
  void start(const NodePlan& node);
  void stop(int agent);
  void exit(int agent, Exited exited);
  void settle(int agent);
  void inspect(int agent, const Inspect& request);
  void inject(int attempt, const Plan& plan);
  void fell_the_others(const Plan& plan, const Injection& cause, Symptom::Kind symptom, Milliseconds delay);
  void cut_off(int agent, bool powers_off);
  void call_back(int agent);
  void check_done();

  std::mt19937 random_;
  std::vector<Fault> faults_;
  JobSettings settings_;
  Controller controller_;
  std::vector<Agent> agents_;
  std::vector<ReportEnvelope> recorded_;
  int alive_attempt_ = 0;
  int alive_ranks_ = 0;
  int conclusions_ = 0;
  bool is_stalled_ = false;
  Milliseconds now_ = 1;
  Milliseconds last_rank_time_ = 1;
  std::multimap<Milliseconds, std::function<void()>> events_;
};

}  // namespace dlrun::sim
