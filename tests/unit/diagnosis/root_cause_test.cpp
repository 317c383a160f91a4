// Whom RootCause blames when an inspection catches the ranks at an awkward moment.

#include "diagnosis/root_cause.hpp"

#include <doctest/doctest.h>

#include <csignal>

namespace dlrun {
namespace {

using Kind = Symptom::Kind;

const std::vector<Frame> kInCollective{{"/lib/torch/distributed/distributed_c10d.py", 9, "all_reduce"}};
const std::vector<Frame> kInScript{{"train.py", 3, "<module>"}};

struct FourRanks {
  void fail(int rank, Kind symptom) {
    root_cause.on_exit({.rank = rank, .code = 1, .symptom = {symptom}}, std::nullopt, 0);
  }

  void show(std::vector<RankView> views) {
    REQUIRE(root_cause.take_request(0));
    root_cause.on_inspection({std::move(views)}, 0);
  }

  std::string verdict() const { return root_cause.cause().value().summary; }

  Plan plan{{{.host = "n0", .workers = 4}}, 4};
  RootCause root_cause{plan, 30 * kSecond, 0};
};

}  // namespace

TEST_CASE_FIXTURE(FourRanks, "the last rank to wait for two that hang is not the odd one out") {
  fail(0, Kind::kTimeout);
  show({{.rank = 1, .stack = kInCollective}, {.rank = 2, .stack = kInScript}, {.rank = 3, .stack = kInScript}});
  CHECK(verdict() == "rank 2 on n0 did not come to where the others waited for it");
  CHECK(root_cause.final_cause().lines == std::vector<std::string>{"nor did rank 3"});
}

TEST_CASE_FIXTURE(FourRanks, "a rank in another collective than the rest is the odd one out") {
  const std::vector<Frame> at_barrier{{kInCollective[0].file, 20, "barrier"}};
  fail(0, Kind::kTimeout);
  show({{.rank = 1, .stack = kInCollective}, {.rank = 2, .stack = kInCollective}, {.rank = 3, .stack = at_barrier}});
  CHECK(verdict() == "rank 3 on n0 did not come to where the others waited for it");
}

TEST_CASE("the first rank of another node gets the hint on LOCAL_RANK only for an exception that fits") {
  const Plan plan{{{.host = "n0", .workers = 2}, {.host = "n1", .node_rank = 1, .first_rank = 2, .workers = 2}}, 4};
  const auto hint_after = [&](std::string exception) {
    RootCause root_cause(plan, 30 * kSecond, 0);
    root_cause.on_exit({.rank = 2, .code = 1, .symptom = {Kind::kException, {std::move(exception)}}}, std::nullopt, 0);
    root_cause.close();
    return root_cause.final_cause().hint;
  };
  CHECK(hint_after("NameError: name 'writer' is not defined").starts_with("it is the first rank of a node"));
  CHECK(hint_after("ValueError: bad batch").empty());
}

TEST_CASE_FIXTURE(FourRanks, "a rank that dies as a victim has survived the exception that it printed before") {
  root_cause.on_exit({.rank = 3}, std::nullopt, 0);
  fail(0, Kind::kPeerGone);
  show({{.rank = 1, .symptom = {Kind::kException}}, {.rank = 2}});
  fail(1, Kind::kPeerGone);
  fail(2, Kind::kPeerGone);
  CHECK(verdict() == "rank 3 on n0 exited with status 0 while the others still needed it");
}

TEST_CASE_FIXTURE(FourRanks, "a quit explains a hang on a rank that is slow to leave, but not another rank's crash") {
  Cause::Kind kind = Cause::Kind::kHang;
  SUBCASE("a hang") {}
  SUBCASE("a crash") { kind = Cause::Kind::kSignal; }
  root_cause.accept(blame_rank(kind, kExitHang, plan, 0, "has failed"));
  root_cause.on_exit({.rank = 2, .signal = SIGTERM, .debugging = Debugging::kQuit}, std::nullopt, 0);
  const Cause cause = root_cause.final_cause();
  CHECK(cause.is_final == (kind == Cause::Kind::kHang));
  CHECK(cause.summary == (cause.is_final ? "rank 2 on n0 was ended from its debugger" : "rank 0 on n0 has failed"));
}

}  // namespace dlrun
