#pragma once

#include "job/spec.hpp"
#include "plan/placement.hpp"

namespace dlrun {

struct Selection {
  HostSet set;    // The spares come last.
  int nodes = 0;  // How many an attempt should have. With --min-nodes, the set may have fewer.
};

// Without a count of nodes, the spares are taken out of those offered.
Result<Selection> select_with_spares(HostSet offered, const Shape& shape, const Recovery& recovery);

}  // namespace dlrun
