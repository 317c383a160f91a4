#pragma once

#include <sys/types.h>
#include <set>
#include <vector>

namespace dlrun {

// Those of `descendants` that load data for a living process of PyTorch's. They must not get the signal to stop: they
// would die of it, and their parent would raise an exception while it saves its work.
std::set<pid_t> find_data_loaders(const std::vector<pid_t>& descendants);

// Those of `processes` that would die of `signal`, and read the output of one that would not, as tee does in
// `python train.py | tee log`. That one would die of its next line instead of saving its work. They end with it anyway.
std::set<pid_t> find_output_filters(const std::vector<pid_t>& processes, int signal);

}  // namespace dlrun
