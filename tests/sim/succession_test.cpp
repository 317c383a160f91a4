#include <doctest/doctest.h>

#include <sstream>

#include "cluster.hpp"

namespace dlrun::sim {
namespace {

constexpr Milliseconds kRunTime = 3 * kMinute;
constexpr Milliseconds kTimeToRecover = 30 * kSecond * 5 / 4 + 2 * kSecond;

Options with_successors(int head_host, bool shares_directory = false, int fan_out = 64) {
  return {fan_out, true, head_host, shares_directory, kRunTime};
}

// Each node's last line, after checking that none is missing or repeated from its first in the log on.
std::map<int, int> last_lines(const Cluster& cluster) {
  std::map<int, int> last;
  std::istringstream log(cluster.log);
  for (int node = 0, number = 0; log >> node >> number; last[node] = number) {
    if (last.contains(node) && number != last[node] + 1) FAIL("line ", number, " of n", node, " follows ", last[node]);
  }
  return last;
}

bool has_succeeded(const Cluster& cluster) {
  return !cluster.conclusion.attempts.empty() && !cluster.conclusion.outcome.failure;
}

}  // namespace

TEST_CASE("10,000 schedules that kill and cut off heads and their successors: one head, one writer, and an end") {
  constexpr std::array kFaults{HeadFault::kPowerOff, HeadFault::kKilled, HeadFault::kCutOff, HeadFault::kCutOff,
                               HeadFault::kAnyNode};
  unsigned successes = 0;
  unsigned second_takeovers = 0;
  unsigned moves = 0;
  for (unsigned seed = 0; seed < schedules(10'000); ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](Milliseconds end) { return static_cast<int>(random() % end); };
    const int nodes = 1 + pick(8);
    Recovery recovery{.max_restarts = 1 + pick(5), .spares = pick(4)};
    if (pick(3) > 0) recovery.min_nodes = 1 + pick(nodes);
    const Options options = with_successors(pick(2) == 0 ? kLaptop : 0, pick(2) == 0, pick(3) == 0 ? 3 : 64);
    CAPTURE(seed);
    Cluster cluster(seed, nodes, recovery, std::vector(pick(2), Fault::kExit), options);
    if (pick(2) == 0) cluster.blows.push_back({HeadFault::kDetach, pick(5 * kSecond)});
    cluster.blows.push_back({kFaults.at(pick(4)), pick(pick(4) == 0 ? 300 : kRunTime + 5 * kSecond)});
    for (int count = pick(4); count > 0; --count) {
      const Milliseconds delay = pick(pick(2) == 0 ? 200 : 45 * kSecond);
      cluster.blows.push_back({kFaults.at(pick(5)), delay, pick(3) > 0});
    }
    cluster.run();
    last_lines(cluster);
    successes += cluster.takeovers > 0 && has_succeeded(cluster) ? 1 : 0;
    second_takeovers += cluster.takeovers > 1 ? 1 : 0;
    moves += cluster.moves;
  }
  MESSAGE(successes, " succeeded after a takeover, ", second_takeovers, " had several, and ", moves, " heads moved");
  CHECK(successes > schedules(10'000) / 5);
  CHECK(second_takeovers > schedules(10'000) / 25);
  CHECK(moves > schedules(10'000) / 10);
}

TEST_CASE("1,000 schedules in which any one host loses power: the job goes on in time, with the others' output whole") {
  for (unsigned seed = 0; seed < schedules(1000); ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](Milliseconds end) { return static_cast<int>(random() % end); };
    const int nodes = 1 + pick(9);
    const bool shares_directory = nodes == 1 || pick(2) == 0;  // Two nodes have no majority without each other.
    CAPTURE(seed);
    Cluster cluster(seed, nodes, {.max_restarts = 1, .spares = 1}, {},
                    with_successors(pick(2) == 0 ? kLaptop : 0, shares_directory));
    cluster.blows = {{HeadFault::kDetach, pick(kSecond)}, {HeadFault::kPowerOff, 25 * kSecond + pick(kMinute)}};
    cluster.run();
    REQUIRE(has_succeeded(cluster));
    REQUIRE(cluster.takeovers == 1);
    REQUIRE(cluster.conclusion.attempts.back().world_size == nodes * Cluster::kWorkers);
    REQUIRE(cluster.launch_times.at(1) - cluster.last_blow_time <= kTimeToRecover);
    for (const auto& [node, last] : last_lines(cluster)) {
      if (node != 0) REQUIRE(last == cluster.printed_lines[node]);
    }
  }
}

TEST_CASE("a lost node costs little more than its timeout, at any depth of the tree") {
  for (unsigned seed = 0; seed < schedules(300); ++seed) {
    CAPTURE(seed);
    Cluster cluster(seed, 7, {.max_restarts = 1, .spares = 1}, {Fault::kPowerOff}, {.run_time = kRunTime});
    cluster.run();
    // A rank of the simulator may take most of its grace period, so this is about the wait for the lost node alone.
    const Milliseconds lost = cluster.injected.at(0).time;
    REQUIRE((cluster.launch_times.at(1) - lost <= kTimeToRecover || cluster.waits.at(1) < 2 * kSecond));
  }
}

TEST_CASE("a head moves without a restart, also in a job that has none to spend") {
  for (unsigned seed = 0; seed < schedules(300); ++seed) {
    CAPTURE(seed);
    const int restarts = static_cast<int>(seed % 2);
    Cluster cluster(seed, 1 + static_cast<int>(seed % 7), {.max_restarts = restarts, .spares = restarts}, {},
                    with_successors(kLaptop, false, 2));
    cluster.blows = {{HeadFault::kDetach, seed % 3 == 0 ? 0 : seed * 100}};
    cluster.run();
    REQUIRE(has_succeeded(cluster));
    REQUIRE(cluster.moves == 1);
    REQUIRE(cluster.launch_times.size() == 1);
    for (const auto& [node, last] : last_lines(cluster)) REQUIRE(last == cluster.printed_lines[node]);
  }
}

TEST_CASE("of two nodes without an output directory, the one that is left does not take over") {
  Cluster cluster(1, 2, {.max_restarts = 1, .min_nodes = 1}, {}, with_successors(0));
  cluster.blows = {{HeadFault::kPowerOff, kMinute}};
  cluster.run();
  CHECK(cluster.takeovers == 0);
  CHECK(cluster.last_rank_time <= cluster.last_blow_time + kTimeToRecover);
}

TEST_CASE("nobody takes over from a head that the user has killed") {
  for (unsigned seed = 0; seed < schedules(100); ++seed) {
    CAPTURE(seed);
    Cluster cluster(seed, 3, {.max_restarts = 1, .spares = 1}, {}, with_successors(kLaptop));
    cluster.blows = {{HeadFault::kKilled, kMinute}};
    cluster.run();
    REQUIRE(cluster.takeovers == 0);
    REQUIRE(cluster.last_rank_time < cluster.last_blow_time + 2 * kSecond);
  }
}

}  // namespace dlrun::sim
