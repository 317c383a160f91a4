// Drives the real Controller through seeded schedules. Each agent answers after a random delay, in order, and one fault
// is injected at a random moment.

#include "job/controller.hpp"

#include <doctest/doctest.h>

#include <csignal>
#include <functional>
#include <map>
#include <random>
#include <set>

#include "base/format.hpp"
#include "base/overloaded.hpp"

namespace dlrun {
namespace {

enum class Fault { kNone, kRankFails, kNodeLost, kNodeNeverAnswers, kCtrlC };

class Simulation {
 public:
  Simulation(unsigned seed, int nodes, Fault fault)
      : random_(seed), fault_(fault), victim_(pick(nodes)), agents_(nodes), controller_(settings(nodes)) {}

  void run() {
    controller_.expect_agents(now_);
    perform(controller_.begin());
    if (fault_ == Fault::kNodeLost) at(pick(400), [this] { lose(victim_); });
    if (fault_ == Fault::kCtrlC) at(pick(400), [this] { perform(controller_.on_stop_signal(SIGINT, now_)); });
    while (!events_.empty() || controller_.deadline()) {
      const auto deadline = controller_.deadline();
      if (deadline && (events_.empty() || *deadline < events_.begin()->first)) {
        now_ = *deadline;
        perform(controller_.on_time(now_));
      } else {
        const auto event = events_.extract(events_.begin());
        now_ = event.key();
        event.mapped()();
      }
    }
  }

  int victim() const { return victim_; }

  std::vector<Outcome> conclusions;
  std::multiset<int> started_ranks;

 private:
  static constexpr int kWorkers = 2;

  struct Agent {
    std::set<int> running;
    Milliseconds last_report = 0;
    bool done = false;
  };

  static Controller::Settings settings(int nodes) {
    Controller::Settings made{.shape = {.workers_per_node = kWorkers}};
    for (int node = 0; node < nodes; ++node) made.hosts.push_back({format("n{}", node)});
    return made;
  }

  int pick(int end) { return static_cast<int>(random_() % end); }
  void at(Milliseconds time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

  void after_reports_of(int agent, const std::function<void()>& event) {
    Milliseconds& last = agents_[agent].last_report;
    last = std::max(last, now_ + pick(50));
    at(last, [this, agent, event] {
      if (!agents_[agent].done) event();
    });
  }

  void report(int agent, const Message& message) {
    after_reports_of(agent, [this, agent, message] { perform(controller_.on_message({agent, message}, now_)); });
  }

  void perform(const Controller::Actions& actions) {
    for (const auto& action : actions) {
      REQUIRE(conclusions.empty());
      if (const auto* conclusion = std::get_if<Controller::Conclude>(&action)) conclude(conclusion->outcome);
      const auto* envelope = std::get_if<Envelope>(&action);
      if (envelope == nullptr) continue;
      if (envelope->agent != kEveryAgent) obey(envelope->agent, envelope->message);
      for (int agent = 0; envelope->agent == kEveryAgent && agent < std::ssize(agents_); ++agent) {
        obey(agent, envelope->message);
      }
    }
  }

  void conclude(const Outcome& outcome) {
    conclusions.push_back(outcome);
    for (const auto& agent : agents_) CHECK((agent.done || agent.running.empty()));
  }

  void obey(int agent, const Message& message) {
    if (fault_ == Fault::kNodeNeverAnswers && agent == victim_) return;
    const std::string address = format("10.0.{}.{}", agent / 250, agent % 250);
    std::visit(Overloaded{
                   [&](const Prepare&) {
                     report(agent, Ready{.interfaces = {{"eth0", address, 8}}});
                   },
                   [&](const Probe& probe) {
                     report(agent, Probed{probe.round, {{probe.target.addresses[0], address}}});
                   },
                   [&](const Start& share) { start(share.node); },
                   [&](const Stop&) {
                     for (const int rank : std::set(agents_[agent].running))
                       exit(agent, {.rank = rank, .signal = SIGTERM});
                     after_reports_of(agent, [this, agent] { retire(agent); });
                   },
                   [](const auto&) {},
               },
               message);
  }

  // The last rank runs long, so that every fault falls within the job.
  void start(const NodePlan& node) {
    for (int rank = node.first_rank; rank < node.first_rank + node.workers; ++rank) {
      started_ranks.insert(rank);
      agents_[node.agent].running.insert(rank);
      const bool fails = fault_ == Fault::kRankFails && rank == victim_ * kWorkers;
      const bool is_last = rank + 1 == std::ssize(agents_) * kWorkers;
      at(now_ + (is_last ? kHour : pick(200)), [=, this] { exit(node.agent, {rank, fails ? 7 : 0}); });
    }
  }

  void exit(int agent, const Exited& exited) {
    if (agents_[agent].running.erase(exited.rank) > 0) report(agent, exited);
  }

  void lose(int agent) {
    perform(controller_.on_message({agent, Lost{"silence"}}, now_));
    retire(agent);
  }

  void retire(int agent) {
    agents_[agent].done = true;
    if (++retired_ == agents_.size()) perform(controller_.on_branches_done());
  }

  std::mt19937 random_;
  Fault fault_;
  int victim_;
  std::vector<Agent> agents_;
  std::size_t retired_ = 0;
  Controller controller_;
  Milliseconds now_ = 0;
  std::multimap<Milliseconds, std::function<void()>> events_;
};

// Checks that every schedule ends exactly once, with this status and these words about the victim.
void check_schedules(Fault fault, int status, const std::function<std::string(int victim)>& words) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Simulation simulation(seed, 1 + static_cast<int>(seed % 12), fault);
    simulation.run();
    REQUIRE(simulation.conclusions.size() == 1);
    const Outcome& outcome = simulation.conclusions[0];
    CHECK(outcome.exit_status() == status);
    CHECK(outcome.failure.value_or(Error()).message.find(words(simulation.victim())) != std::string::npos);
  }
}

}  // namespace

TEST_CASE("a failed rank is blamed, and not those that dlrun stopped") {
  check_schedules(Fault::kRankFails, 7, [](int node) { return format("rank {} on n{} exited", 2 * node, node); });
}

TEST_CASE("a lost node ends the job at any stage") {
  check_schedules(Fault::kNodeLost, kExitOwnFailure, [](int node) { return format("lost node n{}:", node); });
}

TEST_CASE("a node that never answers is named at the start timeout") {
  check_schedules(Fault::kNodeNeverAnswers, kExitOwnFailure,
                  [](int node) { return format("no answer from n{}", node); });
}

TEST_CASE("Ctrl-C ends the job at any stage") {
  check_schedules(Fault::kCtrlC, kExitSignalBase + SIGINT, [](int) { return "stopped by SIGINT"; });
}

TEST_CASE("a job of 4096 nodes starts each rank once, and succeeds") {
  Simulation simulation(1, 4096, Fault::kNone);
  simulation.run();
  REQUIRE(simulation.conclusions.size() == 1);
  CHECK(simulation.conclusions[0].exit_status() == 0);
  CHECK(simulation.started_ranks.size() == 8192);
  CHECK(std::set(simulation.started_ranks.begin(), simulation.started_ranks.end()).size() == 8192);
}

}  // namespace dlrun
