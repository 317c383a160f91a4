#pragma once

#include <sys/types.h>

#include <set>
#include <vector>

namespace dlrun {

// Those of `processes` that would die of `signal`, and read the output of one that would not, as tee does in
// `python train.py | tee log`. That one would die of its next line instead of saving its work. They end with it anyway.
std::set<pid_t> find_output_filters(const std::vector<pid_t>& processes, int signal);

}  // namespace dlrun
