// The races of --check, which real nodes cannot be made to lose on cue.

#include "check/controller.hpp"

#include <doctest/doctest.h>

#include <deque>
#include <functional>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

JobSettings job_on(int nodes, int spares = 0) {
  JobSettings settings{.job = {.output = {.directory = "/runs"}}, .nodes = nodes};
  for (int agent = 0; agent < nodes + spares; ++agent) settings.hosts.push_back({format("n{}", agent)});
  return settings;
}

// Good nodes with two GPUs each.
class Nodes {
 public:
  explicit Nodes(const JobSettings& settings, bool waits_in_queue = false)
      : controller(settings, 0, 0, waits_in_queue) {}

  void arrive(int agent) {
    controller.on_announced(agent, format("n{}", agent));
    controller.on_report({agent, Ready{.interfaces = {{"eth0", format("10.0.0.{}", agent), 24}}}});
  }

  // Answers every order but those that `withholds` picks, until there is no other.
  void run(const std::function<bool(int agent, Test)>& withholds = nullptr) {
    while (true) {
      for (auto& order : controller.take_orders()) orders_.push_back(std::move(order));
      const auto next = std::find_if(orders_.begin(), orders_.end(), [&](const OrderEnvelope& order) {
        const auto* examine = std::get_if<CheckOrder>(&order.message);
        return !withholds || examine == nullptr || !withholds(order.agent, examine->test);
      });
      if (next == orders_.end()) return;
      const OrderEnvelope order = *next;
      orders_.erase(next);
      if (order.agent != kEveryAgent) answer(order);
    }
  }

  std::string row(Subject subject) const {
    std::vector<std::string> rows;
    for (const auto& finding : controller.results().findings()) {
      if (finding.subject != subject) continue;
      rows.push_back(name_of(finding.level));
      for (const int agent : finding.agents) rows.back() += " " + controller.nodes()[agent].name;
      rows.back() += ": " + finding.text;
    }
    return join(rows, "; ");
  }

  CheckController controller;

 private:
  void answer(const OrderEnvelope& order) {
    if (const auto* probe = std::get_if<Probe>(&order.message)) {
      const Route route{probe->target.addresses.at(0), format("10.0.0.{}", order.agent)};
      return controller.on_report({order.agent, Probed{probe->round, {route}}});
    }
    const auto& examine = std::get<CheckOrder>(order.message);
    CheckAnswer answer{.test = examine.test, .files = {.output_bytes = INT64_MAX}, .text = "found"};
    answer.machine = Machine{.gpus = {{"0"}, {"1"}}};
    if (examine.test == Test::kAllReduce && examine.text.empty()) {
      orders_.push_back({order.agent, CheckOrder{.test = examine.test, .text = "id"}});  // Its end comes later.
      answer.is_final = false;
    }
    for (auto count = std::max<std::size_t>(examine.ranks.size(), 1); count > 0; --count)
      controller.on_report({order.agent, answer});
  }

  std::deque<OrderEnvelope> orders_;
};

auto only(int agent, Test test) {
  return [=](int asked, Test of_test) { return asked == agent && of_test == test; };
}

TEST_CASE("the all-reduce does not pass when the last node that it waits for is lost") {
  Nodes nodes(job_on(2));
  for (const int agent : {0, 1}) nodes.arrive(agent);
  nodes.run(only(1, Test::kAllReduce));
  REQUIRE_FALSE(nodes.controller.is_done());
  nodes.controller.on_report({1, Lost{"it fell silent"}});
  CHECK(nodes.controller.is_done());
  CHECK(nodes.row(Subject::kReach) == "failed n1: it fell silent");
  CHECK(nodes.row(Subject::kAllReduce) == "skipped: n1 was lost before it ended");
}

TEST_CASE("the all-reduce goes on when a node that has no part in it is lost") {
  Nodes nodes(job_on(2, 1));
  for (const int agent : {0, 1, 2}) nodes.arrive(agent);
  nodes.run(only(1, Test::kAllReduce));
  nodes.controller.on_report({2, Lost{"it fell silent"}});
  nodes.run();
  CHECK(nodes.row(Subject::kAllReduce) == "ok: NCCL summed correctly over 4 ranks");
}

TEST_CASE("the output directory does not pass as shared when the node that was to prove it is lost") {
  Nodes nodes(job_on(3));
  for (const int agent : {0, 1, 2}) nodes.arrive(agent);
  nodes.run(only(0, Test::kMark));
  nodes.controller.on_report({0, Lost{"it fell silent"}});
  nodes.run();
  CHECK(nodes.row(Subject::kOutput).starts_with("skipped: n0 was lost"));
  CHECK(nodes.row(Subject::kAllReduce) == "ok: NCCL summed correctly over 4 ranks");
}

TEST_CASE("a job that starts on fewer nodes than it wants is placed as a launch places it") {
  JobSettings settings = job_on(2);
  settings.nodes = 4;
  settings.shape = {.nodes = 4, .gpus_per_node = 2, .workers = 8};
  Nodes nodes(settings);
  for (const int agent : {0, 1}) nodes.arrive(agent);
  nodes.run();
  CHECK(nodes.row(Subject::kRanks) == "ok: 4 ranks on 2 nodes");
}

TEST_CASE("in a job that srun allocates, a failed task takes the place that no agent does") {
  JobSettings settings = job_on(3);
  for (auto& host : settings.hosts) host.name.clear();
  Nodes nodes(settings, true);
  nodes.controller.on_tasks_failed({"n1"}, {"no dlrun"});
  nodes.arrive(2);
  nodes.run();

  SUBCASE("once the others have come") {
    nodes.arrive(0);
    nodes.run();
    CHECK(nodes.row(Subject::kReach) == "failed n1: no dlrun");
  }
  SUBCASE("or once their time is up") {
    nodes.controller.set_time(nodes.controller.deadline().value());
    nodes.run();
    CHECK(nodes.row(Subject::kReach).starts_with("failed n1: no dlrun; failed node 1: no answer"));
    CHECK(nodes.row(Subject::kNetwork) == "skipped: only one node is left");
  }
  CHECK(nodes.controller.is_done());
}

}  // namespace
}  // namespace dlrun
