#pragma once

// Dividing a node's granted cores among its ranks.
//
// No rank gets less than its share: the granted cores over the ranks, or the machine's cores over its GPUs if that is
// less. The second bound keeps a job that uses some GPUs of a machine off the cores that belong with the others.

#include <vector>

#include "plan/machine.hpp"

namespace dlrun {

using CoreList = std::vector<int>;  // Positions in Machine::cores.

struct CoreShares {
  std::vector<CoreList> of_rank;
  bool some_are_far = false;
};

// Equal and disjoint sets, each as large as the cores near the ranks' `places` allow, and topped up from further away
// if that is less than a share. There must be a core for each rank.
CoreShares divide_cores(const Machine& machine, const std::vector<Locality>& places);

// Each rank gets all the cores near its place, or all there are if those are too few for their ranks' shares.
CoreShares pool_cores(const Machine& machine, const std::vector<Locality>& places);

}  // namespace dlrun
