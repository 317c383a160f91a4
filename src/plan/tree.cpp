#include "plan/tree.hpp"

#include <algorithm>

namespace dlrun {
namespace {

// With as many branches as possible, one of 128 agents would have only two, and its first nothing to combine.
int count_branches(int agents, int fan_out) {
  if (agents <= fan_out) return agents;
  int count = 1;
  while (count < fan_out && count * count < agents) ++count;
  return count;
}

}  // namespace

std::vector<Branch> divide_into_branches(int first, int end, int fan_out) {
  std::vector<Branch> branches;
  for (int left = count_branches(end - first, fan_out); left > 0; --left) {
    const int size = (end - first) / left;
    branches.push_back({first, first + size});
    first += size;
  }
  return branches;
}

std::vector<Branch> first_branches(Branch agents, int first_spare, int fan_out) {
  const int border = agents.holds(first_spare) ? first_spare : agents.end;
  auto branches = divide_into_branches(agents.first, border, fan_out);
  for (const auto& branch : divide_into_branches(border, agents.end, fan_out)) branches.push_back(branch);
  return branches;
}

}  // namespace dlrun
