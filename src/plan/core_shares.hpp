#pragma once

// Dividing a node's granted cores among its ranks.
//
// Each GPU of the machine's pool has cores of its own, and a rank gets those of its GPUs. So runs on different GPUs
// keep off each other's cores without knowing of each other. Where that does not work out, the cores are divided among
// the ranks, and none gets less than its share: the cores over the ranks, or over the pool if that is less.

#include <optional>
#include <vector>

#include "plan/machine.hpp"

namespace dlrun {

using CoreList = std::vector<int>;  // Positions in Machine::cores.

struct CoreShares {
  std::vector<CoreList> of_rank;
  bool some_are_far = false;
};

// `slots` are each rank's positions in the pool. Absent if a rank would be left without a core of its own.
std::optional<CoreShares> cores_of_gpus(const Machine& machine, const std::vector<std::vector<int>>& slots);

// Equal and disjoint sets, each as large as the cores near the ranks' `places` allow, and topped up from further away
// if that is less than a share. There must be a core for each rank.
CoreShares divide_cores(const Machine& machine, const std::vector<Locality>& places);

// Each rank gets all the cores near its place, or all there are if those are too few for their ranks' shares.
CoreShares pool_cores(const Machine& machine, const std::vector<Locality>& places);

}  // namespace dlrun
