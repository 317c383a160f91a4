#include "plan/tree.hpp"

#include <algorithm>

namespace dlrun {

std::vector<Branch> divide_into_branches(int first, int end, int fan_out) {
  std::vector<Branch> branches;
  for (int left = std::min(fan_out, end - first); left > 0; --left) {
    const int size = (end - first) / left;
    branches.push_back({first, first + size});
    first += size;
  }
  return branches;
}

}  // namespace dlrun
