// How messages pass through the tree: when they wait, and in what form they travel.

#include <doctest/doctest.h>

#include "protocol/codec.hpp"
#include "protocol/packed_world.hpp"
#include "root.hpp"
#include "tree/combiner.hpp"

namespace dlrun::sim {
namespace {

// Of a branch whose agents have two ranks each.
Combiner running_branch(int agents) {
  Combiner combiner(agents);
  combiner.note_order({kEveryAgent, Prepare{}});
  for (int agent = 0; agent < agents; ++agent) combiner.note_order({agent, Start{{.workers = 2}}});
  return combiner;
}

bool waits(Combiner& combiner, int agent, Report report) {
  combiner.add({agent, std::move(report)}, 0);
  return combiner.deadline() > 0 || combiner.take().empty();
}

Calls at_barrier(int agent) { return {0, {{1, 2 * agent, {"barrier"}}, {2, 2 * agent + 1, {"barrier"}}}}; }

}  // namespace

TEST_CASE("a node without children holds nothing that anyone waits for") {
  Combiner leaf = running_branch(1);
  CHECK_FALSE(waits(leaf, 0, Ready{}));
  CHECK_FALSE(waits(leaf, 0, Output{}));
  CHECK(waits(leaf, 0, Calls{0, {{1, 0, {"barrier"}}}}));
  CHECK_FALSE(waits(leaf, 0, Calls{0, {{2, 1, {"barrier"}}}}));
  CHECK(waits(leaf, 0, Exited{0}));
  CHECK_FALSE(waits(leaf, 0, Exited{1}));
  CHECK_FALSE(waits(leaf, 0, Cleared{}));
}

TEST_CASE("arrivals at a barrier wait for the branch's last, each time") {
  Combiner head = running_branch(2);
  for (int round = 0; round < 2; ++round) {
    CHECK(waits(head, 1, at_barrier(1)));
    CHECK_FALSE(waits(head, 0, at_barrier(0)));
    head.note_order({kEveryAgent, Replies{{{0, {1, 2}}, {1, {1, 2}}}}});
  }
}

TEST_CASE("the first victim and the first culprit are reported at once") {
  Combiner head = running_branch(3);
  const auto victim = [](int rank) { return Exited{.rank = rank, .code = 1, .symptom = {Symptom::Kind::kPeerGone}}; };
  CHECK_FALSE(waits(head, 0, victim(0)));
  CHECK(waits(head, 0, victim(1)));
  CHECK_FALSE(waits(head, 1, Exited{2, 7}));
  CHECK(waits(head, 1, Exited{3, 7}));
}

TEST_CASE("a lost node is not waited for in the next attempt") {
  Combiner head = running_branch(3);
  CHECK_FALSE(waits(head, 2, Lost{"", 3}));
  head.note_order({kEveryAgent, Prepare{}});
  CHECK(waits(head, 0, Ready{}));
  CHECK_FALSE(waits(head, 1, Ready{}));
}

TEST_CASE("bundles keep the order, and a large message travels alone") {
  std::vector<ReportEnvelope> envelopes;
  for (int rank = 0; rank < 100; ++rank)
    envelopes.push_back({0, Output{rank, Stream::kOut, std::string(rank == 10 ? 100'000 : 1000, 'x')}});
  const auto bundled = frames_of(envelopes);
  CHECK(bundled.size() == 4);
  int next = 0;
  for (const auto& frame : bundled) {
    for (const auto& part : messages_in(frame))
      CHECK(std::get<Output>(std::get<ReportEnvelope>(part).message).rank == next++);
  }
  CHECK(next == 100);
}

TEST_CASE("hosts arrive as they were, in as few ranges as their names allow") {
  const std::vector<std::pair<std::vector<std::string>, std::size_t>> cases{{{"n8", "n9", "n10", "n11"}, 1},
                                                                            {{"n099.a1.org", "n100.a1.org"}, 1},
                                                                            {{"r1n1", "r1n2", "r2n1", "r2n2"}, 2},
                                                                            {{"b", "a", "a", "", "9", "n9", "n9"}, 7}};
  for (const auto& [hosts, ranges] : cases) {
    World world{.hosts = hosts, .workers = std::vector(hosts.size(), 8)};
    CHECK(pack_world(world).ranges.size() == ranges);
    CHECK(unpack_world(pack_world(world)).hosts == hosts);
    world.workers.back() = 1;
    CHECK(unpack_world(pack_world(world)).workers == world.workers);
  }
}

}  // namespace dlrun::sim
