#include "plan/tree.hpp"

#include <doctest/doctest.h>

#include <algorithm>

namespace dlrun {
namespace {

// Also checks that the branches cover the range exactly.
int depth_of(int first, int end, int fan_out) {
  const auto branches = divide_into_branches(first, end, fan_out);
  REQUIRE(std::ssize(branches) <= fan_out);
  int depth = 0;
  for (const auto& branch : branches) {
    REQUIRE(branch.first == first);
    REQUIRE(branch.end > branch.first);
    depth = std::max(depth, 1 + depth_of(branch.first + 1, branch.end, fan_out));
    first = branch.end;
  }
  REQUIRE(first == end);
  return depth;
}

}  // namespace

TEST_CASE("small jobs are flat and 4096 nodes take two levels") {
  CHECK(depth_of(0, 64, kDefaultFanOut) == 1);
  CHECK(depth_of(0, 65, kDefaultFanOut) == 2);
  CHECK(depth_of(0, 4096, kDefaultFanOut) == 2);
  CHECK(depth_of(0, 14, 2) == 3);
}

TEST_CASE("spares share no branch with other nodes") {
  const auto branches = first_branches({0, 130}, 128, kDefaultFanOut);
  CHECK(branches.size() == 12 + 2);
  CHECK(branches[11].end == 128);
}

}  // namespace dlrun
