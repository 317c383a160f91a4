// The head's side of --check, as a state machine without I/O. Unlike a launch, it goes on past a bad node, and
// tests the others together as far as they allow.

#pragma once

#include <map>
#include <set>

#include "check/remedies.hpp"
#include "check/results.hpp"
#include "controller/network_search.hpp"
#include "launch/launch.hpp"

namespace dlrun {

class CheckController {
 public:
  // `epoch` is the wall clock's reading when `now` was 0.
  CheckController(JobSettings settings, Milliseconds now, Milliseconds epoch, bool waits_in_queue);

  // Call set_time before each event, and take_orders after it.
  void set_time(Milliseconds now);
  void on_announced(int agent, const std::string& name);
  void on_unreachable(int agent, Error error);
  // By Slurm's names, which in a job that srun allocates may not be known yet.
  void on_tasks_failed(const std::vector<std::string>& names, const Error& error);
  void on_report(const ReportEnvelope& envelope);
  // Nothing more can be learnt.
  void give_up(Error error);
  std::vector<OrderEnvelope> take_orders();
  std::optional<Milliseconds> deadline() const;

  bool is_done() const { return stage_ == Stage::kDone; }
  const CheckResults& results() const { return results_; }
  const std::vector<CheckedNode>& nodes() const { return nodes_; }
  // Absent unless every node of the job could be given its ranks.
  std::optional<Preview> preview() const;

 private:
  enum class Stage { kNodes, kMarking, kNetwork, kLibraries, kAllReduce, kDone };

  void ask(int agent, CheckOrder order);
  void test_node(int agent);
  Milliseconds time_for_answers() const;
  void on_answer(int agent, const CheckAnswer& answer);
  void on_time_out();
  void assign_failed_tasks(bool is_last_chance);
  std::vector<int> writers() const;
  void advance();
  std::string mark_name() const;
  void begin_marking();
  void begin_network();
  void follow(NetworkSearch::Step step);
  void begin_libraries();
  void begin_all_reduce();
  void ask_for_nccl_id();
  void retry_all_reduce();
  void report_hang(const Remedy* cure);
  void plan_for_good_nodes();
  Hardware hardware_of(const NodePlan& node) const;
  CheckOrder all_reduce_on(const NodePlan& node, const std::string& id) const;
  void finish();
  std::vector<int> agents_that_passed(Subject subject) const;

  JobSettings settings_;  // Its hosts get their names as they come.
  Milliseconds now_;
  Milliseconds epoch_;
  std::optional<Milliseconds> last_arrival_;  // Absent while the job waits in Slurm's queue.
  Milliseconds last_answer_;
  Stage stage_ = Stage::kNodes;
  std::vector<CheckedNode> nodes_;
  CheckResults results_;
  std::vector<OrderEnvelope> orders_;
  std::set<int> silent_;
  std::map<std::string, Error> unassigned_;  // Nodes that have failed before it was known which agents they are.
  std::multimap<int, Test> awaited_;         // By agent.
  std::map<int, Milliseconds> clock_asked_;
  int marker_ = 0;

  std::optional<NetworkSearch> search_;
  std::vector<int> searchers_;
  std::map<int, Interface> interfaces_;  // The chosen ones.
  std::map<int, Reachability> reachability_;
  std::string network_summary_;
  std::optional<Plan> plan_;
  World world_;
  bool plan_is_whole_ = false;
  std::optional<Milliseconds> last_call_;  // Once a rank has failed, those that wait for it are not to blame.
  bool has_nccl_id_ = false;
  std::set<int> hung_;  // Where the first all-reduce did not end.
  std::vector<Remedy> remedies_;
  int round_ = 0;  // Each after the first tries one of those.
};

}  // namespace dlrun
