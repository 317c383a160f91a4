#include <doctest/doctest.h>

#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "cluster.hpp"

namespace dlrun::sim {
namespace {

constexpr std::array kRankFaults{Fault::kExit, Fault::kSegfault, Fault::kSlowRaise, Fault::kFreeze, Fault::kSilentHang};
constexpr std::array kNodeFaults{Fault::kPowerOff, Fault::kPartition, Fault::kPartition, Fault::kAgentKilled,
                                 Fault::kWatchdogKilled};

bool is_blamed(const Injection& injection, const Outcome& outcome) {
  if (injection.fault == Fault::kCtrlC) return outcome.was_stopped && outcome.exit_status() == kExitSignalBase + SIGINT;
  if (!outcome.cause) return false;
  const Cause& cause = *outcome.cause;
  if (std::ranges::count(kNodeFaults, injection.fault) > 0)
    return cause.kind == Cause::Kind::kNodeLost && cause.agent == injection.agent && cause.status == kExitOwnFailure;
  const int status = injection.fault == Fault::kExit        ? 7
                     : injection.fault == Fault::kSegfault  ? kExitSignalBase + SIGSEGV
                     : injection.fault == Fault::kSlowRaise ? 1
                                                            : kExitHang;
  return cause.rank == injection.rank && cause.status == status;
}

}  // namespace

TEST_CASE("10,000 schedules: one attempt at a time, no old message acted on, the right blame, and an end") {
  unsigned successes = 0;
  unsigned lost_nodes = 0;
  unsigned returns = 0;
  for (unsigned seed = 0; seed < schedules(10'000); ++seed) {
    std::mt19937 random(seed);
    const int nodes = 1 + static_cast<int>(random() % 7);
    Recovery recovery{.max_restarts = static_cast<int>(random() % 4), .spares = static_cast<int>(random() % 3)};
    if (random() % 3 == 0) recovery.min_nodes = 1 + random() % nodes;
    std::vector<Fault> faults(random() % 4);
    for (auto& fault : faults)
      fault = random() % 20 == 0  ? Fault::kCtrlC
              : random() % 2 == 0 ? kNodeFaults.at(random() % 5)
                                  : kRankFaults.at(random() % 5);

    CAPTURE(seed);
    Cluster cluster(seed, nodes, recovery, faults);
    cluster.run();
    const auto& attempts = cluster.conclusion.attempts;
    REQUIRE(std::ssize(attempts) <= recovery.max_restarts + 1);
    for (int number = 0; number < std::ssize(attempts); ++number) {
      const Outcome& outcome = attempts[number].outcome;
      const auto injection = cluster.injected.find(number);
      if (injection == cluster.injected.end() ? !outcome.failure : is_blamed(injection->second, outcome)) continue;
      const Injection cause = injection == cluster.injected.end() ? Injection() : injection->second;
      FAIL("attempt ", number, " with fault ", static_cast<int>(cause.fault), " of rank ", cause.rank, " on n",
           cause.agent, ": ", outcome.failure.value_or(Error()).message);
    }
    successes += attempts.size() > 1 && !cluster.conclusion.outcome.failure ? 1 : 0;
    returns += cluster.returns;
    lost_nodes += cluster.conclusion.any_node_lost ? 1 : 0;
  }
  CHECK(successes > schedules(10'000) / 5);
  CHECK(lost_nodes > schedules(10'000) / 5);
  CHECK(returns > schedules(10'000) / 10);
}

TEST_CASE("3,000 schedules with no more bad hosts than spares: full size, no restart for them, and no long wait") {
  constexpr std::array kBadHosts{BadHost::kRefusesLogin, BadHost::kBlackHole, BadHost::kSlowLogin,
                                 BadHost::kNeverReady,   BadHost::kUnfit,     BadHost::kDiesIdle};
  for (unsigned seed = 0; seed < schedules(3000); ++seed) {
    std::mt19937 random(seed);
    const int nodes = 1 + static_cast<int>(random() % 7);
    const int spares = 1 + static_cast<int>(random() % 3);
    const bool is_flat = random() % 2 == 0;
    const std::vector faults(random() % 2, Fault::kExit);
    CAPTURE(seed);
    Cluster cluster(seed, nodes, {.max_restarts = 1, .spares = spares}, faults, {.fan_out = is_flat ? 64 : 2});
    for (int count = 0; count < spares; ++count)
      cluster.bad_hosts[static_cast<int>(random() % (nodes + spares))] = kBadHosts.at(random() % kBadHosts.size());
    cluster.run();

    REQUIRE(cluster.conclusion.outcome.failure.value_or(Error()).message == "");
    REQUIRE(cluster.conclusion.attempts.size() == faults.size() + 1);
    for (const auto& attempt : cluster.conclusion.attempts) REQUIRE(attempt.world_size == nodes * Cluster::kWorkers);
    // A wait of 10 s each for the logins and for getting ready, which a slow login may begin anew.
    REQUIRE(cluster.waits.front() < 45 * kSecond);
    const bool spares_suffice = std::ranges::all_of(cluster.bad_hosts, [&](auto& bad) { return bad.first >= nodes; });
    if (!spares_suffice) continue;
    for (const Milliseconds wait : cluster.waits) REQUIRE(wait < 6 * kSecond);
  }
}

TEST_CASE("3,000 schedules with any bad hosts and any faults: one attempt at a time, and an end") {
  unsigned successes = 0;
  for (unsigned seed = 0; seed < schedules(3000); ++seed) {
    std::mt19937 random(seed);
    const int nodes = 1 + static_cast<int>(random() % 7);
    Recovery recovery{.max_restarts = static_cast<int>(random() % 4), .spares = static_cast<int>(random() % 3)};
    if (random() % 2 == 0) recovery.min_nodes = 1 + random() % nodes;
    std::vector<Fault> faults(random() % 3);
    for (auto& fault : faults) fault = random() % 2 == 0 ? kNodeFaults.at(random() % 5) : kRankFaults.at(random() % 5);
    CAPTURE(seed);
    Cluster cluster(seed, nodes, recovery, faults);
    for (auto count = 1 + random() % 3; count > 0; --count)
      cluster.bad_hosts[static_cast<int>(random() % (nodes + recovery.spares))] = static_cast<BadHost>(random() % 6);
    cluster.run();
    for (const auto& attempt : cluster.conclusion.attempts) {
      if (attempt.world_size > 0) REQUIRE(attempt.world_size >= recovery.min_nodes.value_or(nodes) * Cluster::kWorkers);
    }
    successes += cluster.conclusion.outcome.failure ? 0 : 1;
  }
  CHECK(successes > schedules(3000) / 3);
}

TEST_CASE("1,000 schedules that kill the head: no rank is left a moment later, and no agent in the end") {
  for (unsigned seed = 0; seed < schedules(1000); ++seed) {
    CAPTURE(seed);
    const int restarts = static_cast<int>(seed % 3);
    Cluster cluster(seed, 1 + static_cast<int>(seed % 7), {.max_restarts = restarts, .spares = restarts},
                    {Fault::kHeadKilled});
    cluster.run();
    REQUIRE(cluster.last_rank_time < cluster.injected.at(0).time + 2 * kSecond);
  }
}

TEST_CASE("1,000 schedules in which Slurm cancels the job and kills the head: every rank has its grace period") {
  for (unsigned seed = 0; seed < schedules(1000); ++seed) {
    CAPTURE(seed);
    const int restarts = static_cast<int>(seed % 3);
    Cluster cluster(seed, 1 + static_cast<int>(seed % 7), {.max_restarts = restarts, .spares = restarts},
                    {Fault::kCancel});
    cluster.run();
    REQUIRE(cluster.killed_ranks == 0);
    REQUIRE(cluster.last_rank_time < cluster.injected.at(0).time + 32 * kSecond);
  }
}

TEST_CASE("without a spare, a job starts smaller only for a host that is dead, and not for one that is a little slow") {
  for (const auto& [kind, longest] :
       {std::pair(BadHost::kRefusesLogin, 6), {BadHost::kBlackHole, 55}, {BadHost::kNeverReady, 125}}) {
    Cluster cluster(1, 5, {.min_nodes = 4}, {});
    cluster.bad_hosts[0] = kind;
    cluster.run();
    REQUIRE(cluster.conclusion.outcome.exit_status() == 0);
    CHECK(cluster.conclusion.attempts.back().world_size == 4 * Cluster::kWorkers);
    CHECK(cluster.waits.front() < longest * kSecond);
    if (kind != BadHost::kRefusesLogin) CHECK(cluster.waits.front() >= 30 * kSecond);
  }
}

TEST_CASE("a job that no node can run fails with that reason, also beside a spare that does not answer") {
  Cluster cluster(1, 1, {.max_restarts = 1, .spares = 1}, {});
  cluster.bad_hosts = {{0, BadHost::kUnfit}, {1, BadHost::kBlackHole}};
  cluster.run();
  CHECK(cluster.conclusion.outcome.failure->message == "it has no GPU");
  CHECK(cluster.waits.back() < 15 * kSecond);
}

TEST_CASE("a job with enough restarts and spares always succeeds, at its full size") {
  for (unsigned seed = 0; seed < schedules(300); ++seed) {
    CAPTURE(seed);
    Cluster cluster(seed, 4, {.max_restarts = 3, .spares = 2},
                    {Fault::kPowerOff, Fault::kSlowRaise, Fault::kPartition});
    cluster.run();
    REQUIRE(cluster.conclusion.outcome.exit_status() == 0);
    CHECK(cluster.conclusion.attempts.back().world_size == 4 * Cluster::kWorkers);
  }
}

TEST_CASE("restarts back off after the first, and a node that has failed twice makes way") {
  Cluster cluster(1, 1, {.max_restarts = 4, .spares = 1}, std::vector(4, Fault::kExit));
  cluster.run();
  std::vector<std::string> steps;
  for (const auto& text : cluster.said) {
    if (text.starts_with("restart") || text.starts_with("waiting"))
      steps.push_back(text.substr(0, text.find(" before")));
  }
  CHECK(join(steps, "; ") ==
        "restart 1 of 4; waiting 1s; restart 2 of 4, without n0, with n1; waiting 2s; restart 3 of 4; "
        "waiting 4s; restart 4 of 4, without n1, with n0");
}

TEST_CASE("a node that never answers is named at the start timeout") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    const int nodes = 1 + static_cast<int>(seed % 12);
    const int silent = static_cast<int>(seed / 12) % nodes;
    Cluster cluster(seed, nodes, {.max_restarts = 1}, {});
    cluster.bad_hosts[silent] = BadHost::kBlackHole;
    cluster.run();
    CHECK(cluster.conclusion.outcome.failure->message.ends_with(format("no answer from n{}", silent)));
  }
}

TEST_CASE("a slow start names the missing node, and goes on doing so") {
  Cluster cluster(1, 5, {}, {});
  cluster.bad_hosts[3] = BadHost::kBlackHole;
  cluster.run();
  const std::string notice = "still starting: no answer from n3";
  CHECK(cluster.said == std::vector(4, notice));  // After 10, 40, 70 and 100 of the 120 seconds.
}

TEST_CASE("a job of 4096 nodes starts each rank once, and succeeds") {
  Cluster cluster(1, 4096, {}, {}, {.fan_out = 64});
  cluster.run();
  CHECK(cluster.conclusion.outcome.exit_status() == 0);
  CHECK(cluster.started_ranks == 4096 * Cluster::kWorkers);
}

}  // namespace dlrun::sim
