// What the head concludes from the ranks' records of their collectives, above all under NCCL's way of waiting.

#include <doctest/doctest.h>

#include <cctype>
#include <csignal>

#include "base/text.hpp"
#include "diagnosis/collective_watch.hpp"
#include "diagnosis/root_cause.hpp"

namespace dlrun {
namespace {

using Lines = std::vector<std::string>;

const std::vector<Frame> kAtSync{{"train.py", 50, "main"}, {"train.py", 90, "<module>"}};
const std::vector<Frame> kLogging{{"train.py", 60, "log"}, {"train.py", 51, "main"}, {"train.py", 90, "<module>"}};
const std::vector<Frame> kSaving{
    {"/site-packages/torch/serialization.py", 7, "save"}, {"train.py", 70, "main"}, {"train.py", 90, "<module>"}};
const std::vector<Frame> kInQueue{{"/lib/python3.12/threading.py", 3, "wait"}, {"train.py", 90, "<module>"}};

// A letter is a call: a and c are all-reduces of the default group, b is a barrier and l a larger all-reduce there,
// t is one of the group "tp", and r a receive from rank 1. A capital is unfinished.
CollectiveRecord record_of(int rank, std::string_view calls, int world_size, bool is_on_gpu) {
  CollectiveRecord record{
      .rank = rank, .main_thread = is_on_gpu ? ThreadState::kRunning : ThreadState::kOnFutex, .timeout = 10 * kMinute};
  for (const char* name : {"default", "tp"})
    record.groups.push_back({.id = name, .name = name, .members = {{0, world_size}}, .is_on_gpu = is_on_gpu});
  record.kinds = {{0, "all_reduce", "4 x float32", 16, {}, "train.py:38"},
                  {0, "barrier", "", 0, {}, "train.py:41"},
                  {0, "all_reduce", "4 x float32", 16, {}, "train.py:39"},
                  {0, "all_reduce", "8 x float32", 32, {}, "train.py:38"},
                  {1, "all_reduce", "4 x float32", 16, {}, "train.py:30"},
                  {1, "recv", "4 x float32", 0, 1 - rank % 2, "train.py:20"}};
  for (const char letter : calls) {
    const int kind = static_cast<int>(std::string_view("abcltr").find(static_cast<char>(std::tolower(letter))));
    const CallKind& known = record.kinds.at(kind);
    record.calls.push_back({kind, known.peer ? 0 : ++record.groups[known.group].count, std::islower(letter) != 0});
  }
  return record;
}

// A job in which nothing moves.
struct Job {
  explicit Job(const std::vector<std::string_view>& calls, bool is_on_gpu = true) {
    const int size = static_cast<int>(calls.size());
    plan = {{{.host = "n0", .workers = size}}, size};
    for (int rank = 0; rank < size; ++rank) {
      seen.collectives.push_back(record_of(rank, calls[rank], size, is_on_gpu));
      seen.ranks.push_back({.rank = rank, .stack = rank == 0 ? kLogging : kAtSync});
    }
    watch.on_progress({}, now);
  }

  void pass(Milliseconds span, bool is_waiting = true) {
    const Milliseconds began = now;
    for (; now < began + span && !watch.deadlock(); now += kSecond / 2) {
      if (!is_waiting) still_since = now;
      const Milliseconds still = now - still_since;
      if (const auto count = watch.take_count(now))
        watch.on_progress(
            {.round = count->round, .ranks = plan.world_size, .since_progress = still, .longest_wait = still}, now);
      for (CollectiveRecord& record : seen.collectives) record.since_progress = record.age = still;
      if (watch.take_request(now)) watch.on_inspection(seen, exited, now);
      for (std::string& warning : watch.take_warnings()) said.push_back(std::move(warning));
    }
  }

  const Cause& deadlock() {
    pass(30 * kSecond);
    REQUIRE(watch.deadlock());
    CHECK(watch.deadlock()->status == 124);
    return *watch.deadlock();
  }

  bool survives() {
    pass(5 * kMinute);
    return !watch.deadlock();
  }

  Plan plan;
  Timeouts timeouts;
  CollectiveWatch watch{plan, timeouts};
  Inspection seen;
  std::vector<int> exited;
  Milliseconds now = kHour;
  Milliseconds still_since = kHour;
  Lines said;
};

std::string first_line(const std::string& text) { return std::string(split(text, '\n')[0]); }

}  // namespace

TEST_CASE("the rank with another call is blamed, and not the one whose stack differs") {
  Job job({"aaAA", "aaAA", "aaB"});
  const Cause& cause = job.deadlock();
  CHECK(cause.rank == 2);
  CHECK(cause.lines ==
        Lines{"rank 2 is in barrier #3 at train.py:41; ranks 0, 1 are in all_reduce #3 at train.py:38 (4 x float32)"});
  CHECK(cause.collective->sequence == 3);
  CHECK(cause.collective->calls.at(0).ranks == std::vector{2});
  CHECK(job.said.empty());
}

TEST_CASE("of two ranks, the one that has changed its habits is blamed") {
  CHECK(Job({"aaaB", "aaaA"}).deadlock().rank == 0);
  CHECK(Job({"aaaA", "aaaB"}).deadlock().rank == 1);
  CHECK(Job({"A", "B"}).deadlock().summary.starts_with("rank 0 on n0 and rank 1 have made calls that do not match"));
  CHECK(Job({"aaaA", "aaaL"}).deadlock().summary.starts_with("rank 1 on n0 has called a collective with another size"));
}

TEST_CASE("the place where the calls have parted is shown") {
  Job job({"acacacaC", "acacacaC", "acaccacB"});
  CHECK(job.deadlock().lines.at(1) ==
        "their calls parted earlier: rank 2 called all_reduce #5 at train.py:39 (4 x float32), and rank 0 called "
        "all_reduce #5 at train.py:38 (4 x float32)");
}

TEST_CASE("calls that all ranks have enqueued in two groups deadlock only if their orders differ") {
  CHECK(Job({"tatataTA", "tatataAT", "tatataTA"}).deadlock().rank == 1);
  Job alike({"tatataTA", "tatataTA"});
  CHECK(alike.survives());
  CHECK(first_line(alike.said.at(0)) == "ranks 0, 1 have waited 20s in a collective that every member has called:");
}

TEST_CASE("a cycle is no deadlock while one of its ranks may go on") {
  CHECK(Job({"tataT", "tataA"}, false).deadlock().rank == 1);
  Job job({"tataT", "tataA"}, false);
  SUBCASE("it computes") { job.seen.collectives[1].main_thread = ThreadState::kRunning; }
  SUBCASE("it sleeps or reads") { job.seen.collectives[1].main_thread = ThreadState::kInOtherCall; }
  SUBCASE("it waits for a thread") { job.seen.ranks[1].stack = kInQueue; }
  SUBCASE("another thread makes its calls") { job.seen.collectives[1].groups[1].is_threaded = true; }
  SUBCASE("it is being debugged") { job.seen.ranks[1].state = RankState::kDebugged; }
  SUBCASE("a node is silent") { job.seen.silent_hosts = {"n1"}; }
  CHECK(job.survives());
}

TEST_CASE("receives that are posted ahead do not make a cycle of a wait for a third rank") {
  Job job({"aRA", "aRA", "a"});
  CHECK(job.survives());
  CHECK(first_line(job.said.at(0)) == "ranks 0, 1 have waited 20s for rank 2 on n0:");
}

TEST_CASE("a wait for a rank that has left is a deadlock, unless it may have done its part") {
  Job job({"aA", "aA", "a"});
  SUBCASE("it has exited") {
    job.seen.collectives.pop_back();
    job.exited = {2};
    CHECK(job.deadlock().summary == "rank 2 on n0 has ended while the others still wait for it");
  }
  SUBCASE("it has destroyed the group") {
    job.seen.collectives[2].generation = 1;
    CHECK(job.deadlock().summary == "rank 2 on n0 has destroyed its process group while the others still wait for it");
  }
  SUBCASE("the wait may be for another") {
    job.seen.collectives.erase(job.seen.collectives.begin() + 1);
    job.exited = {1};
    CHECK(job.survives());
  }
}

TEST_CASE("a new call after the others have ended is the caller's fault, and a usual one the leaver's") {
  for (const auto& [calls, rank] : {std::pair("aaaB", 0), std::pair("aaaA", 1)}) {
    Job job({calls, "aaa"});
    RootCause root_cause(job.plan, 30 * kSecond, 0);
    root_cause.on_exit({.rank = 1}, std::nullopt, 0);
    root_cause.on_last_record(job.seen.collectives[0]);
    root_cause.on_exit({.rank = 0, .code = 1, .symptom = {Symptom::Kind::kPeerGone}}, std::nullopt, 0);
    const Cause cause = root_cause.final_cause();
    const int wanted = rank;
    CHECK(cause.rank == wanted);
    CHECK(cause.status == 1);
    CHECK(cause.lines.at(0).starts_with("rank 0 is in "));
  }
}

TEST_CASE("a rank that makes a group alone is deadlocked, unless another may still join it") {
  Job job({"a", "aA", "aA"});
  job.seen.ranks[0].stack = {{"/site-packages/torch/distributed/distributed_c10d.py", 2, "_new_process_group_helper"},
                             {"train.py", 17, "main"}};
  job.seen.store_waits = {{0, "key"}};
  SUBCASE("all the others wait for it") {
    CHECK(job.deadlock().lines.at(0).starts_with(
        "rank 0 is making a process group, at train.py:17 in main; ranks 1, 2 are in all_reduce #2"));
  }
  SUBCASE("one is busy") {
    job.seen.collectives[2] = record_of(2, "a", 3, true);
    CHECK(job.survives());
  }
}

TEST_CASE("a pause is explained once, and again only if it is far longer") {
  Job job({"aA", "aA", "a"});
  job.seen.ranks[2].stack = kSaving;
  job.pass(30 * kSecond);
  CHECK(job.said == Lines{"ranks 0, 1 have waited 20s for rank 2 on n0:\n  ranks 0, 1 are in all_reduce #2 at "
                          "train.py:38 (4 x float32)\n  rank 2 is saving, at train.py:70 in main\nhint: this may be "
                          "harmless, so the job goes on; --hang-timeout would end such a wait"});
  job.pass(10 * kSecond, false);
  CHECK(job.said.at(1) == "that wait ended after about 30s");
  job.pass(80 * kSecond);
  CHECK(job.said.size() == 2);
  SUBCASE("the same goes on") { job.pass(20 * kSecond); }
  SUBCASE("a wait elsewhere follows") {
    job.pass(10 * kSecond, false);
    job.seen.ranks[2].stack = kInQueue;
    job.pass(30 * kSecond);
  }
  CHECK(job.said.size() == 3);
}

TEST_CASE("a timeout that is about to end a job with a working rank is announced") {
  Job job({"aA", "a"});
  job.pass(8 * kMinute - kSecond);
  CHECK(job.said.size() == 1);
  job.pass(2 * kSecond);
  CHECK(first_line(job.said.at(1)) ==
        "PyTorch's timeout of 10m will end this job in about 2m, unless rank 1 on n0 comes by then:");
}

TEST_CASE("a user in a debugger is told of the timeout at once, and again shortly before it") {
  Job job({"aA", "a"});
  job.seen.ranks[1].state = RankState::kDebugged;
  job.pass(5 * kSecond);
  CHECK(job.said.at(0).starts_with("PyTorch's timeout of 10m will end this job in about 9m, unless rank 1"));
  CHECK(job.said.at(0).find("rank 1 is in a debugger, at train.py:50") != std::string::npos);
  job.pass(5 * kSecond, false);  // The user steps over that collective.
  job.pass(8 * kMinute - 2 * kSecond);
  CHECK(job.said.size() == 1);
  job.pass(kMinute);
  CHECK(job.said.size() == 2);
}

TEST_CASE("a timeout that shows only in the first look is followed by one at the records") {
  Job job({"aaA", "aaA", "aaB"});
  RootCause root_cause(job.plan, 30 * kSecond, 0);
  root_cause.on_last_record(job.seen.collectives[0]);
  root_cause.on_exit({.rank = 0, .code = 1, .symptom = {Symptom::Kind::kPeerGone}}, std::nullopt, 0);
  job.seen.ranks.erase(job.seen.ranks.begin());
  for (RankView& view : job.seen.ranks) view.symptom.kind = Symptom::Kind::kTimeout;
  REQUIRE_FALSE(root_cause.take_request(0)->with_collectives);
  root_cause.on_inspection({job.seen.ranks}, 0);
  REQUIRE(root_cause.take_request(kSecond).value().with_collectives);
  root_cause.on_inspection(job.seen, kSecond);
  CHECK(root_cause.final_cause().rank == 2);
}

TEST_CASE("a rank that has waited out its timeout is a victim, whatever it says") {
  Job job({"aA", "aA", "a"});
  RootCause root_cause(job.plan, 30 * kSecond, 0);
  CollectiveRecord last = job.seen.collectives[0];
  last.has_left = true;
  last.age = last.timeout;
  root_cause.on_last_record(last);
  root_cause.on_exit({.rank = 0, .signal = SIGABRT, .symptom = {Symptom::Kind::kException, {"words of a new backend"}}},
                     std::nullopt, 0);
  job.seen.ranks.erase(job.seen.ranks.begin());
  REQUIRE(root_cause.take_request(0)->with_collectives);
  root_cause.on_inspection(job.seen, 0);
  CHECK(root_cause.final_cause().summary == "rank 2 on n0 did not come to where the others waited for it");
  CHECK(root_cause.final_cause().victims == std::vector{0});
}

namespace {

struct Training {
  // The first suspect within so many rounds. `late` gives by how many percent rank 2 waits less in each.
  std::optional<int> suspect_within(int rounds, const std::function<int(int)>& late) {
    for (int round = 0; round < rounds; ++round) {
      stragglers.on_shares({{0, {50, 52}}, {2, {static_cast<char>(50 - late(round)), 49}}}, true,
                           round * kCountInterval);
      if (const auto request = stragglers.take_request()) return request->ranks.at(0);
      fine_rounds += stragglers.wants_fine_samples() ? 1 : 0;
    }
    return std::nullopt;
  }

  Plan plan{{{.host = "n0", .workers = 2}, {.host = "n1", .first_rank = 2, .workers = 2}}, 4};
  Stragglers stragglers{plan};
  int fine_rounds = 0;
};

}  // namespace

TEST_CASE_FIXTURE(Training, "a straggler is named once, with the line of its extra time and its GPU's trouble") {
  REQUIRE(suspect_within(20, [](int) { return 20; }) == 2);
  CHECK_FALSE(stragglers.on_inspection({.collectives = {record_of(2, "aa", 4, true)}}, 0));
  const auto request = stragglers.take_request();
  CHECK(request->ranks == std::vector{0, 2});
  const RankView peer{.rank = 0, .profile = {{kAtSync, 95}, {kLogging, 5}}};
  const RankView slow{.rank = 2, .gpu_trouble = "its GPU is hot", .profile = {{kAtSync, 75}, {kLogging, 25}}};
  CHECK(stragglers.on_inspection({{peer, slow}}, 0) ==
        "rank 2 on n1 keeps the others waiting for 20% of each step; the extra time goes to train.py:60 in log; its "
        "GPU is hot");
  CHECK(stragglers.found().at(0).frames == kLogging);
  CHECK_FALSE(suspect_within(1000, [](int) { return 20; }));
}

TEST_CASE_FIXTURE(Training, "a rank that is late with its calls is a straggler only if its GPU runs dry") {
  REQUIRE(suspect_within(20, [](int) { return 20; }) == 2);
  stragglers.on_inspection({.collectives = {record_of(2, "aa", 4, true)}}, 0);
  RankView slow{.rank = 2, .profile = {{kAtSync, 75}, {kLogging, 25}}};
  SUBCASE("it is busy") { slow.gpu_busy_percent = 99; }
  SUBCASE("it idles") { slow.gpu_busy_percent = 80; }
  stragglers.on_inspection({{{.rank = 0, .profile = {{kAtSync, 100}}}, slow}}, 0);
  CHECK(stragglers.found().empty() == (slow.gpu_busy_percent == 99));
}

TEST_CASE_FIXTURE(Training, "a rank that still has data is no straggler beside one that has joined") {
  REQUIRE(suspect_within(20, [](int) { return 20; }) == 2);
  stragglers.on_inspection({.collectives = {record_of(2, "aa", 4, false)}}, 0);
  const RankView peer{.rank = 0,
                      .profile = {{{{"/site-packages/torch/distributed/algorithms/join.py", 9, "__exit__"}}, 100}}};
  CHECK_FALSE(stragglers.on_inspection({{peer, {.rank = 2, .profile = {{kLogging, 100}}}}}, 0));
}

TEST_CASE_FIXTURE(Training, "a straggler is found in steps that are longer than a round") {
  CHECK(suspect_within(200, [](int round) { return round % 4 == 0 ? 50 : 0; }) == 2);
}

TEST_CASE_FIXTURE(Training, "samples are fine only once a rank seems late, however old the job is") {
  CHECK_FALSE(suspect_within(1000, [](int) { return 0; }));
  CHECK(fine_rounds == 0);
  CHECK(suspect_within(20, [](int) { return 20; }) == 2);
  CHECK(fine_rounds >= 10);
}

TEST_CASE_FIXTURE(Training, "hints that fine samples do not bear out make no suspect, and are seldom followed") {
  const auto by_chance = [&](int round) { return round % 40 < 15 && !stragglers.wants_fine_samples() ? 20 : 0; };
  CHECK_FALSE(suspect_within(2400, by_chance));
  CHECK(fine_rounds > 0);
  CHECK(fine_rounds <= 240);
}

TEST_CASE_FIXTURE(Training, "a vain hint in short slices does not hold up a longer one") {
  CHECK(suspect_within(85, [](int round) { return round < 10 || round % 4 != 0 ? 20 : 0; }) == 2);
}

TEST_CASE_FIXTURE(Training, "the longest slices need no fine samples") {
  CHECK(suspect_within(160, [](int round) { return round % 16 < 4 ? 50 : 0; }) == 2);
  CHECK(fine_rounds == 0);
}

TEST_CASE_FIXTURE(Training, "small delays and occasional pauses make no straggler") {
  CHECK_FALSE(suspect_within(500, [](int) { return 9; }));
  CHECK_FALSE(suspect_within(500, [](int round) { return round % 50 > 42 ? 50 : 0; }));
}

TEST_CASE_FIXTURE(Training, "a rank is not compared with those that it makes no collectives with") {
  REQUIRE(suspect_within(20, [](int) { return 20; }) == 2);
  CollectiveRecord record = record_of(2, "aatt", 4, true);
  record.groups[1].members = {{2, 1}};
  CHECK_FALSE(stragglers.on_inspection({.collectives = {record}}, 0));
  CHECK_FALSE(stragglers.take_request());
  CHECK(stragglers.found().empty());
}

}  // namespace dlrun
