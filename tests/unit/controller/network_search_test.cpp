#include "controller/network_search.hpp"

#include <doctest/doctest.h>

#include <functional>
#include <map>

#include "base/format.hpp"

namespace dlrun {
namespace {

// The source address with which an agent reaches a target, or nothing.
using Routing = std::function<std::string(int agent, const std::string& target, const Probe&)>;

// Node i has 10.1.0.i on ib0 and 10.2.0.i on eth0.
Result<NetworkSearch::Choice> search(const Routing& routing, InterfaceFilter filter = {},
                                     std::string* culprits = nullptr) {
  std::vector<NetworkSearch::Node> nodes;
  for (int agent = 0; agent < 3; ++agent) {
    nodes.push_back({agent,
                     format("n{}", agent),
                     {},
                     {{"ib0", format("10.1.0.{}", agent), 24}, {"eth0", format("10.2.0.{}", agent), 24}}});
  }
  NetworkSearch searcher(nodes, std::move(filter), false);
  auto step = searcher.begin();
  while (!step.result) {
    REQUIRE_FALSE(step.probes.empty());
    for (const auto& envelope : std::exchange(step.probes, {})) {
      const auto& probe = std::get<Probe>(envelope.message);
      Probed answer{probe.round};
      for (const auto& target : probe.target.addresses) {
        answer.routes.push_back({target, routing(envelope.agent, target, probe), "no answer"});
      }
      step = searcher.on_probed(envelope.agent, answer);
    }
  }
  if (culprits != nullptr) {
    for (const auto& [agent, error] : searcher.culprits()) *culprits += format("n{}: {}\n", agent, error.message);
  }
  return *step.result;
}

std::string direct(int agent, const std::string& target, const Probe& /*probe*/) {
  return format("{}{}", target.substr(0, 7), agent);
}

bool is_fast(const std::string& target) { return target.starts_with("10.1."); }

}  // namespace

TEST_CASE("the first node gets no more calls at once than a small backlog holds") {
  std::vector<NetworkSearch::Node> nodes(1000, {.interfaces = {{"eth0", "10.2.0.1", 16}}});
  std::map<Milliseconds, int> callers;
  const auto survey = NetworkSearch(nodes, {}, false).begin();
  for (const auto& order : survey.probes) ++callers[std::get<Probe>(order.message).delay];
  CHECK(callers.begin()->first == 0);
  for (const auto& [delay, count] : callers) CHECK(count <= 32);
}

TEST_CASE("the best network that all nodes share wins, unless --iface names another") {
  CHECK(search(direct)->at(2).address == "10.1.0.2");
  CHECK(search(direct, InterfaceFilter::parse("eth0").value())->at(2).address == "10.2.0.2");
}

TEST_CASE("a network that works one way only is passed over") {
  const auto choice = search([](int agent, const std::string& target, const Probe& probe) {
    return target == "10.1.0.2" ? "" : direct(agent, target, probe);
  });
  CHECK(choice->at(0).name == "eth0");
}

TEST_CASE("a network that one node reaches only through a router comes last") {
  const auto choice = search([](int agent, const std::string& target, const Probe& probe) {
    return agent == 1 ? "10.2.0.1" : direct(agent, target, probe);
  });
  CHECK(choice->at(0).name == "eth0");
}

TEST_CASE("a slow network is found by a second, patient survey") {
  const auto choice = search([](int agent, const std::string& target, const Probe& probe) {
    const bool hurried = probe.settle > 0 && probe.settle < probe.limit;
    const bool fails = is_fast(target) ? agent == 2 : agent == 1 && hurried;
    return fails ? "" : direct(agent, target, probe);
  });
  CHECK(choice->at(1).name == "eth0");
}

TEST_CASE("the culprits are the nodes that stand out") {
  const auto culprits = [](const std::function<bool(int agent, char callee)>& fails, const char* filter = "eth0") {
    const auto routing = [&](int agent, const std::string& target, const Probe& probe) {
      return fails(agent, target.back()) ? "" : direct(agent, target, probe);
    };
    std::string found;
    CHECK_FALSE(search(routing, InterfaceFilter::parse(filter).value(), &found));
    return found;
  };
  CHECK(culprits([](int agent, char) { return agent == 1; }) == "n1: it cannot reach n0 at 10.2.0.0 (no answer)\n");
  CHECK(culprits([](int, char callee) { return callee == '2'; }) == "n2: n1 cannot reach it at 10.2.0.2 (no answer)\n");
  CHECK(culprits([](int, char callee) { return callee == '0'; }).starts_with("n0: another node cannot reach it"));
  CHECK(culprits([](int, char) { return false; }, "10.2.0.0/31").starts_with("n2: the node has no usable network"));
}

TEST_CASE("without a shared network, the error names two nodes and what was tried") {
  const auto choice = search([](int agent, const std::string& target, const Probe& probe) {
    return is_fast(target) == (agent == 1) ? direct(agent, target, probe) : "";
  });
  REQUIRE_FALSE(choice);
  CHECK(choice.error().message.ends_with("n1 cannot reach n0 at 10.2.0.0 (no answer)"));
}

}  // namespace dlrun
