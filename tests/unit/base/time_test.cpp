#include "base/time.hpp"

#include <doctest/doctest.h>

namespace dlrun {

TEST_CASE("durations take a unit and default to seconds") {
  CHECK(parse_duration("500ms") == 500);
  CHECK(parse_duration("30") == 30 * kSecond);
  CHECK(parse_duration("1.5s") == 1500);
  CHECK(parse_duration(".25") == 250);
  CHECK(parse_duration("5m") == 5 * kMinute);
  CHECK(parse_duration("2h") == 2 * kHour);
  for (const char* text : {"", ".", "s", "-1", "1d", "1 s", "1.2.3", "1e3", "99999999999h"}) {
    CHECK_FALSE(parse_duration(text));
  }
}

TEST_CASE("a described duration reads back") {
  CHECK(describe_duration(2 * kMinute) == "2m");
  for (const Milliseconds span : {0, 1, 1500, 30'000, 7'200'000})
    CHECK(parse_duration(describe_duration(span)) == span);
}

}  // namespace dlrun
