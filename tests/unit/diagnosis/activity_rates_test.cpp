#include "diagnosis/activity_rates.hpp"

#include <doctest/doctest.h>

namespace dlrun {
namespace {

struct WatchedRank {
  // Once a second, for that long. `step_at` gives the rank's step at a time.
  template <typename StepAt>
  void look(Milliseconds span, StepAt step_at) {
    for (const Milliseconds end = now + span; now < end; now += kSecond)
      rates.add(attempt, {{.activity = {.step = step_at(now)}}}, now);
  }

  double rate() const { return rates.steps_per_second(0).value_or(-1); }

  ActivityRates rates;
  int attempt = 0;
  Milliseconds now = 0;
};

TEST_CASE_FIXTURE(WatchedRank, "a step rate follows a change of pace, and falls at once when the rank is stuck") {
  look(kSecond, [](Milliseconds) { return 5000; });
  CHECK(!rates.steps_per_second(0));
  look(59 * kSecond, [](Milliseconds time) { return 5000 + time / 100; });
  CHECK(rate() == doctest::Approx(10));
  look(22 * kSecond, [](Milliseconds time) { return 5480 + time / 500; });
  CHECK(rate() == doctest::Approx(2));
  look(4 * kSecond, [](Milliseconds) { return 5642; });
  CHECK(rate() == doctest::Approx(0.25));
}

TEST_CASE_FIXTURE(WatchedRank, "a long step that ends just after the first look is not taken for a short one") {
  const auto step_at = [](Milliseconds time) { return (time + 49 * kSecond) / (50 * kSecond); };
  look(50 * kSecond, step_at);
  CHECK(!rates.steps_per_second(0));
  for (int second = 0; second < 400; ++second) {
    look(second == 0 ? 2 * kSecond : kSecond, step_at);
    REQUIRE(rate() == doctest::Approx(0.02));
  }
}

TEST_CASE_FIXTURE(WatchedRank, "a look of an hour ago counts only until there are newer ones") {
  look(kSecond, [](Milliseconds) { return 0; });
  now = kHour;
  const auto step_at = [](Milliseconds time) { return 3600 + (time - kHour) / 100; };
  look(kSecond, step_at);
  CHECK(rate() == doctest::Approx(1));
  look(2 * kSecond, step_at);
  CHECK(rate() == doctest::Approx(10));
}

TEST_CASE_FIXTURE(WatchedRank, "no step rate spans two attempts or two trainings") {
  look(5 * kSecond, [](Milliseconds time) { return time / 100; });
  SUBCASE("a restart") {
    ++attempt;
    look(kSecond, [](Milliseconds) { return 900; });
  }
  SUBCASE("a lower step") {
    look(kSecond, [](Milliseconds) { return 3; });
  }
  CHECK(!rates.steps_per_second(0));
}

TEST_CASE("a share of waiting is that of the whole attempt at first, and then of the last seconds") {
  ActivityRates rates;
  const auto look = [&](Milliseconds waited, Milliseconds observed) {
    rates.add(0, {{.activity = {.waited = waited, .observed = observed}}}, 0);
    return rates.waiting_share(0).value_or(-1);
  };
  CHECK(look(0, 0) == -1);
  CHECK(look(10 * kSecond, 100 * kSecond) == doctest::Approx(0.1));
  CHECK(look(10 * kSecond, 100 * kSecond) == doctest::Approx(0.1));
  CHECK(look(25 * kSecond, 120 * kSecond) == doctest::Approx(0.75));
  CHECK(look(46 * kSecond, 140 * kSecond) == 1);
  CHECK(!rates.waiting_share(1));
}

}  // namespace
}  // namespace dlrun
