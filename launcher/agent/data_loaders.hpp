#pragma once

#include <sys/types.h>

#include <set>
#include <vector>

namespace dlrun {

// Those of `descendants` that load data for a living process of PyTorch's. They must not get the signal to stop: they
// would die of it, and their parent would raise an exception while it saves its work.
std::set<pid_t> find_data_loaders(const std::vector<pid_t>& descendants);

}  // namespace dlrun
