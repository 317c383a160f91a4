#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/environment.hpp"

namespace dlrun {

inline constexpr const char* kGpuMaskVariable = "CUDA_VISIBLE_DEVICES";

// The entries of a device mask, as opaque ids. As in CUDA, an entry that names no device ends the list.
std::vector<std::string> parse_gpu_mask(std::string_view mask);

// The GPUs that a process with this environment may use: its mask, else those of NVIDIA's driver that it can open.
// CUDA is not initialised. `root` is prefixed to /proc and /dev.
std::vector<std::string> granted_gpus(const Environment& environment, const std::string& root = "");

}  // namespace dlrun
