#pragma once

#include <vector>

namespace dlrun {

inline constexpr int kDefaultFanOut = 64;

// A subtree of agents. They are numbered so that each subtree is a range, whose first agent is above the rest.
struct Branch {
  int first = 0;
  int end = 0;

  bool holds(int agent) const { return first <= agent && agent < end; }
};

// Divides the agents [first, end) into at most `fan_out` branches of nearly equal size. If they are more than that, the
// branches are about as many as each has agents.
std::vector<Branch> divide_into_branches(int first, int end, int fan_out);

// The branches below the head. Spares have branches of their own, since a branch waits for its slowest node.
std::vector<Branch> first_branches(Branch agents, int first_spare, int fan_out);

}  // namespace dlrun
