// What is said under the default timeouts of hangs that no count shows.

#include "diagnosis/hang_detector.hpp"

#include <doctest/doctest.h>

namespace dlrun {
namespace {

const std::vector<Frame> kInRecv{{"/site-packages/torch/distributed/distributed_c10d.py", 9, "recv"},
                                 {"train.py", 5, "main"}};
const std::vector<Frame> kInScript{{"train.py", 8, "main"}};

// Two ranks that have worked for a while.
struct TwoRanks {
  TwoRanks() { pass(kMinute + kSecond); }

  void pass(Milliseconds span) {
    for (const Milliseconds end = now + span; now < end; now += 100) {
      if (prints) printed = now - 1;
      for (RankView& view : ranks) {
        view.cpu += view.state == RankState::kRunning ? 100 : 1;
        view.since_progress = is_suspended ? 0 : now - printed;
      }
      if (is_counted && ranks[0].state == RankState::kRunning) calls.last_collective = now;
      if (const auto request = detector.take_request(calls.last_collective, now)) look(*request);
    }
  }

  void look(const Inspect& request) {
    ++looks;
    Inspection seen{.ranks = ranks};
    if (request.with_collectives) seen.collectives = records;
    if (request.depth == Inspect::Depth::kStacks) ++looks_at_stacks;
    for (RankView& view : seen.ranks) {
      if (request.depth != Inspect::Depth::kStacks) view.stack.clear();
    }
    if (const auto warning = detector.on_inspection(std::move(seen), calls, now)) said.push_back(*warning);
  }

  void sleep_at(int rank, const std::vector<Frame>& stack) {
    ranks[rank].state = RankState::kSleeping;
    ranks[rank].stack = stack;
  }

  // It must come within 30 seconds, be the only one, and not end the job.
  std::string warning() {
    pass(30 * kSecond);
    REQUIRE(said.size() == 1);
    pass(10 * kMinute);
    CHECK(said.size() == 1);
    CHECK_FALSE(detector.hang());
    return said[0].substr(0, said[0].find("\nhint:"));
  }

  Plan plan{{{.host = "n0", .workers = 2}}, 2};
  Timeouts timeouts;
  HangDetector detector{plan, timeouts, 0};
  std::vector<RankView> ranks{{.rank = 0, .state = RankState::kRunning, .stack = kInScript},
                              {.rank = 1, .state = RankState::kRunning, .stack = kInScript}};
  std::vector<CollectiveRecord> records;
  CallState calls;
  bool prints = true;
  bool is_suspended = false;
  bool is_counted = false;
  Milliseconds now = 0;
  Milliseconds printed = 0;
  int looks = 0;
  int looks_at_stacks = 0;
  std::vector<std::string> said;
};

}  // namespace

TEST_CASE_FIXTURE(TwoRanks, "ranks that all wait to receive are named, although a thread prints") {
  CHECK(looks_at_stacks == 0);
  sleep_at(0, kInRecv);
  sleep_at(1, kInScript);
  records = {{.rank = 1, .main_thread = ThreadState::kOnFutex}};
  CHECK(warning() ==
        "the job may stall:\n  ranks 0, 1 seem to wait for other ranks\n  rank 0 is at train.py:5 in main; rank 1 is "
        "at train.py:8 in main");
}

TEST_CASE_FIXTURE(TwoRanks, "counts that move spare most looks, and do not delay the warning") {
  is_counted = true;
  looks = 0;
  pass(10 * kMinute);
  CHECK(looks == 10);
  for (const int rank : {0, 1}) sleep_at(rank, kInRecv);
  CHECK(warning().starts_with("the job may stall:\n  ranks 0, 1 seem to wait"));
}

TEST_CASE_FIXTURE(TwoRanks, "a receive from a rank that has left or idles is named") {
  sleep_at(0, kInRecv);
  SUBCASE("it has left") {
    ranks.pop_back();
    calls.exited_ranks = {1};
    CHECK(warning().starts_with("the job may stall:\n  rank 0 seems to wait for other ranks\n  rank 1 has already"));
  }
  SUBCASE("it idles") {
    sleep_at(1, kInScript);
    prints = false;
    CHECK(warning().starts_with("the job may stall:\n  rank 0 seems to wait for other ranks\n  rank 0 is at"));
  }
}

TEST_CASE_FIXTURE(TwoRanks, "a rank that is stopped or stuck in the kernel is named while the others spin") {
  SUBCASE("stopped") {
    ranks[1].state = RankState::kStopped;
    ranks[0].gpu_spins = true;
    CHECK(warning().starts_with("the job may stall:\n  rank 1 is stopped, as by SIGSTOP\n  rank 0 seems to wait"));
  }
  SUBCASE("stuck") {
    ranks[1].state = RankState::kUninterruptible;
    CHECK(warning().starts_with("the job may stall:\n  rank 1 is in uninterruptible sleep"));
  }
}

TEST_CASE_FIXTURE(TwoRanks, "ranks whose GPUs all spin are named") {
  ranks[0].gpu_spins = ranks[1].gpu_spins = true;
  CHECK(warning() ==
        "the job may stall:\n  ranks 0, 1 seem to wait for other ranks, with a GPU that is busy but touches no "
        "memory\n  ranks 0, 1 are at train.py:8 in main");
}

TEST_CASE_FIXTURE(TwoRanks, "waits that something is about to end get no warning") {
  prints = false;
  sleep_at(0, kInRecv);
  SUBCASE("the sender computes") {}
  SUBCASE("a GPU waits for one that works") { ranks[0] = {.state = RankState::kRunning, .gpu_spins = true}; }
  SUBCASE("the sender idles and prints") {
    sleep_at(1, kInScript);
    prints = true;
  }
  SUBCASE("the sender is being debugged") { ranks[1].state = RankState::kDebugged; }
  SUBCASE("the job is suspended") {
    sleep_at(1, kInRecv);
    is_suspended = true;
  }
  SUBCASE("all wait in Python's own queues") {
    for (const int rank : {0, 1}) sleep_at(rank, {{"/lib/python3.12/threading.py", 3, "wait"}});
    records = {{.rank = 0, .main_thread = ThreadState::kOnFutex}, {.rank = 1, .main_thread = ThreadState::kOnFutex}};
  }
  pass(10 * kMinute);
  CHECK(said.empty());
}

}  // namespace dlrun
