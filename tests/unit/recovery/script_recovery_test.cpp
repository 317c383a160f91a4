#include "recovery/script_recovery.hpp"

#include <doctest/doctest.h>

using namespace dlrun;

namespace {

using Answers = std::vector<std::string>;

// Two ranks on each node. Rank r speaks on connection r + 1, and an answer reads "RANK: FIELDS".
struct Job {
  explicit Job(int ranks = 1, ScriptHistory earlier = {}) : size(ranks), script("j", {}, std::move(earlier)) {
    script.begin_attempt();
  }

  Answers answers() {
    Answers texts;
    RecoveryOutbox outbox = script.take_outbox();
    for (const auto& order : outbox.orders) {
      const auto& answer = std::get<HookAnswer>(order.message);
      const std::string to = answer.connection == kAgentItself ? "node " + std::to_string(order.agent)
                                                               : std::to_string(answer.connection - 1);
      texts.push_back(to + ": " + join(answer.fields, " "));
    }
    said += join(outbox.warnings, "\n");
    return texts;
  }

  Answers call(int rank, Fields fields) {
    script.on_call(rank / 2, {rank + 1, rank, std::move(fields)}, now);
    return answers();
  }

  Answers save(int rank, const std::string& target = "/t") {
    return call(rank, {"save", "job", std::to_string(size), std::to_string(rank), "site", "3000", target});
  }

  Answers next(int rank) { return call(rank, {"next"}); }

  Answers wait(Milliseconds span) {
    script.on_time(now += span);
    return answers();
  }

  Answers train(int rank, const std::string& identity, const std::string& context, const std::string& given = "") {
    return call(rank, {"train", "job", std::to_string(size), std::to_string(rank), identity, context, given});
  }

  void checkpoint(const std::string& id, const std::string& path, const std::string& stamp) {
    call(0, {"resumable", id, path, "5", stamp});
    call(0, {"saved", path, "5"});
  }

  // Rank 0 saves while the others stay away.
  void save_alone(Milliseconds expected_wait) {
    REQUIRE(save(0) == Answers{"0: make"});
    call(0, {"made", "/s"});
    Answers orders = next(0);
    if (expected_wait > 0) {
      REQUIRE(orders.empty());
      CHECK(script.deadline() == now + expected_wait);
      orders = wait(expected_wait);
    }
    CHECK(orders == Answers{"0: flush"});
    CHECK(next(0) == Answers{"0: publish"});
    CHECK(next(0) == Answers{"0: done"});
  }

  int size;
  ScriptRecovery script;
  Milliseconds now = 0;
  std::string said;
};

}  // namespace

TEST_CASE("a shared save is renamed once every rank has written and every node has flushed") {
  Job job(3);
  CHECK(job.save(1) == Answers{"1: make"});
  CHECK(job.save(0).empty());
  CHECK(job.call(1, {"made", "/s"}) == Answers{"0: join /s"});
  CHECK(job.next(0).empty());
  CHECK(job.next(1).empty());
  CHECK(job.save(2) == Answers{"2: join /s"});
  CHECK(job.wait(kHour).empty());
  CHECK(job.next(2) == Answers{"0: flush", "2: flush"});
  CHECK(job.next(0).empty());
  CHECK(job.next(2) == Answers{"0: publish"});
  CHECK(job.next(0) == Answers{"2: follow"});
  CHECK(job.next(2) == Answers{"0: done", "1: done", "2: done"});
}

TEST_CASE("a save is not renamed without a rank that has died") {
  Job job(2);
  job.save(0);
  job.call(0, {"made", "/s"});
  job.next(0);
  SUBCASE("in it") {
    job.save(1);
    CHECK(job.call(1, {"closed"}) == Answers{"0: torn"});
  }
  SUBCASE("before it") {
    job.script.on_exit({.rank = 1, .signal = 9}, 0);
    CHECK(job.answers() == Answers{"0: torn"});
  }
  SUBCASE("with its node") {
    job.script.on_attempt_ended(true);
    CHECK(job.answers() == Answers{"0: torn"});
  }
}

TEST_CASE("a last save by the ranks that are left is renamed") {
  Job job(2);
  job.script.on_exit({.rank = 1, .signal = 9}, 0);
  job.script.on_attempt_ended(true);
  job.save_alone(0);
}

TEST_CASE("a rank that stays away is awaited once, and again after it has come late") {
  Job job(2);
  job.save_alone(3 * kSecond);
  job.script.begin_attempt();
  job.save_alone(0);
  CHECK(job.save(1) == Answers{"1: make"});
  job.call(1, {"made", "/late"});
  CHECK(job.next(1) == Answers{"1: flush"});
  job.next(1);
  CHECK(job.next(1) == Answers{"1: done"});
  job.save_alone(kMinute);
}

TEST_CASE("ranks that name different folders each publish their own") {
  Job job(2);
  for (const int rank : {0, 1}) {
    CHECK(job.save(rank, "/t" + std::to_string(rank)).size() == 1);
    job.call(rank, {"made", "/s"});
  }
  job.next(0);
  CHECK(job.next(1) == Answers{"0: flush", "1: flush"});
  job.next(0);
  CHECK(job.next(1) == Answers{"0: publish", "1: publish"});
}

TEST_CASE("the ranks stop at the latest tick, if all of them can") {
  Job job(4);
  for (int rank = 0; rank < 4; ++rank) job.train(rank, "a", "x");
  CHECK(job.call(0, {"signalled", "job"}) == Answers{"node 0: hold job", "node 1: hold job"});
  CHECK(job.call(2, {"signalled", "job"}).empty());
  CHECK(job.call(2, {"held", "job", "2", "8"}).empty());
  SUBCASE("all") { CHECK(job.call(0, {"held", "job", "2", "7"}).at(1) == "node 1: stop_at job 8"); }
  SUBCASE("not all") { CHECK(job.call(0, {"held", "job", "1", "7"}).at(1) == "node 1: stop_at job 0"); }
}

TEST_CASE("a call resumes from the newest checkpoint that every rank can see") {
  Job job(2);
  CHECK(job.train(1, "a", "x") == Answers{"1:  0 "});
  CHECK(job.train(0, "a", "x") == Answers{"0: j/0 0 "});
  job.checkpoint("j/0", "/5", "s5");
  job.checkpoint("j/0", "/10", "s10");
  job.script.begin_attempt();
  CHECK(job.train(1, "a", "x").empty());
  CHECK(job.train(0, "a", "x") == Answers{"1: j/0 0  /10 s10 /5 s5", "0: j/0 0  /10 s10 /5 s5"});
  CHECK(job.call(0, {"usable", "11"}).empty());
  CHECK(job.call(1, {"usable", "01"}) == Answers{"1: /5", "0: /5"});
  CHECK(job.said.find("cannot resume from '/10'") != std::string::npos);
}

TEST_CASE("a job that shrinks to one rank resumes, and another rank that trains alone does not") {
  Job job(2);
  job.train(0, "a", "x");
  job.checkpoint("j/0", "/5", "s5");
  job.script.begin_attempt();
  CHECK(job.call(1, {"train", "other", "1", "0", "a", "x", ""}) == Answers{"1: j/1 0 "});
  CHECK(job.call(0, {"train", "own", "1", "0", "a", "x", ""}) == Answers{"0: j/0 0  /5 s5"});
}

TEST_CASE("a call gets only its own checkpoints") {
  Job job;
  job.train(0, "a", "fold 0", "/first");
  job.checkpoint("j/0", "/0", "s0");
  SUBCASE("if the script gives the first checkpoint again") {
    job.script.begin_attempt();
    CHECK(job.train(0, "a", "fold 0", "/first") == Answers{"0: j/0 0  /0 s0 /first "});
  }
  SUBCASE("unless the script has chosen another") {
    job.script.begin_attempt();
    CHECK(job.train(0, "a", "fold 0", "/other") == Answers{"0: j/0 0 "});
  }
  SUBCASE("also after an edit") {
    job.script.begin_attempt();
    CHECK(job.train(0, "a", "edited") == Answers{"0: j/0 0  /0 s0"});
  }
  SUBCASE("not those of other settings") {
    job.script.begin_attempt();
    CHECK(job.train(0, "b", "fold 0") == Answers{"0: j/1 0 "});
    CHECK(job.said.find("it is not the one that saved '/0'") != std::string::npos);
  }
  SUBCASE("not those of a finished call that is left out") {
    job.call(0, {"trained", "j/0"});
    job.script.begin_attempt();
    CHECK(job.train(0, "a", "fold 1") == Answers{"0: j/1 0 "});
  }
  SUBCASE("with its result, if it has finished") {
    job.call(0, {"result", "j/0", "loss"});
    job.call(0, {"trained", "j/0"});
    job.script.begin_attempt();
    CHECK(job.train(0, "a", "fold 0") == Answers{"0: j/0 1 loss /0 s0"});
  }
  SUBCASE("as unfinished, if a stop has ended it") {
    job.script.on_attempt_ended(false);
    job.call(0, {"trained", "j/0"});
    job.script.begin_attempt();
    CHECK(job.train(0, "a", "fold 0") == Answers{"0: j/0 0  /0 s0"});
  }
  SUBCASE("in their order, where two look the same") {
    job.train(0, "a", "fold 0");
    job.checkpoint("j/1", "/1", "s1");
    job.script.begin_attempt();
    CHECK(job.train(0, "a", "fold 0") == Answers{"0: j/0 0  /0 s0"});
    job.call(0, {"usable", "1"});
    CHECK(job.train(0, "a", "fold 0") == Answers{"0: j/1 0  /1 s1"});
  }
  SUBCASE("after a requeue") {
    Job next(1, job.script.take_history().value());
    CHECK(next.train(0, "a", "fold 0") == Answers{"0: j/0 0  /0 s0"});
  }
}

TEST_CASE("a file that the job saved before a requeue is its checkpoint") {
  Job first(2);
  for (const int rank : {0, 1}) {
    first.call(rank, {"saved", "/common", "", ""});
    first.call(rank, {"saved", "/own" + std::to_string(rank), "", ""});
  }
  Job job(2, first.script.take_history().value());
  first.call(0, {"saved", "/common", "", ""});
  CHECK_FALSE(first.script.take_history());

  const auto fail_twice = [&](const std::string& path) {
    job.call(0, {"load_failed", path, "EOFError: ", "1", "1"});
    job.script.begin_attempt();
    return job.call(0, {"load_failed", path, "EOFError: ", "1", "1"});
  };
  CHECK(fail_twice("/data") == Answers{"0: ok"});
  CHECK(fail_twice("/own0") == Answers{"0: ok"});
  CHECK(fail_twice("/common") == Answers{"0: set_aside"});
  for (const std::string path : {"/data", "/own0"}) job.call(0, {"loaded", path, "1"});
  CHECK(job.script.loaded() == "/own0");
}

TEST_CASE("one fallback is tried, and then the job ends") {
  Job job;
  job.train(0, "a", "x");
  for (const std::string path : {"/5", "/10", "/15"}) job.checkpoint("j/0", path, path);
  const auto fails_to_load = [&](const std::string& expected) {
    job.script.begin_attempt();
    job.train(0, "a", "x");
    CHECK(job.call(0, {"usable", "111"}) == Answers{"0: " + expected});
    job.call(0, {"resume_failed", expected, "KeyError: layer"});
    job.call(0, {"raised", "KeyError: layer", "main:3", ""});
    return job.script.is_crash_loop(0, false, kSecond);
  };
  CHECK_FALSE(fails_to_load("/15"));
  CHECK_FALSE(fails_to_load("/15"));
  CHECK(fails_to_load("/10"));
}

TEST_CASE("a long run with no sign of where it was may have got on") {
  Job job;
  const auto fails_after = [&](Milliseconds duration, const std::string& counters) {
    job.script.begin_attempt();
    job.call(0, {"raised", "KeyError: x", "main:3", counters});
    return job.script.is_crash_loop(0, false, duration);
  };
  CHECK_FALSE(fails_after(kHour, ""));
  CHECK_FALSE(fails_after(kHour, ""));
  CHECK_FALSE(fails_after(kHour, "step=7"));
  CHECK(fails_after(kHour, "step=7"));
}
