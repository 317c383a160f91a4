// What the Coordinator tells the ranks of a large job that wait in vain.

#include <doctest/doctest.h>

#include "coordinator/coordinator.hpp"

namespace dlrun {
namespace {

struct Barrier {
  void arrive(int rank, const char* timeout) {
    coordinator.on_calls(0, {0, {{rank, rank, {"barrier", "a", timeout}}}});
  }

  std::string last_answer_at(Milliseconds now) {
    coordinator.context().set_time(now);
    coordinator.context().ring_alarms();
    return std::get<Reply>(coordinator.context().take_envelopes().back().message).fields.at(2);
  }

  JobSpec job;
  Plan plan{{{.host = "n0", .workers = 1000}}, 1000};
  Coordinator coordinator{job, plan, 0};
};

}  // namespace

TEST_CASE_FIXTURE(Barrier, "the missing ranks are kept track of from one timeout to the next") {
  arrive(0, "1");
  arrive(1, "2");
  arrive(2, "3");
  CHECK(last_answer_at(1).ends_with("rank 3 and 996 others did not arrive"));
  for (int rank = 3; rank < 999; ++rank) arrive(rank, "");
  CHECK(last_answer_at(2).ends_with(": rank 999 did not arrive"));
  coordinator.on_calls(0, {0, {{500, 500, {}}}});
  CHECK(last_answer_at(3).ends_with(": ranks 500, 999 did not arrive"));
}

}  // namespace dlrun
