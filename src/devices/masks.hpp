#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/environment.hpp"
#include "devices/drivers.hpp"
#include "plan/machine.hpp"

namespace dlrun {

// The entries of a mask that no driver can check, as opaque ids. One that plainly names no device ends the list.
std::vector<std::string> parse_gpu_mask(std::string_view mask);

// What a mask selects of `devices`, which are in the runtime's order, by CUDA's rules: indices or unique prefixes of
// UUIDs but not both, an invalid entry ends the list, and a repeated one empties it. Without a mask, all of them.
std::vector<Gpu> apply_mask(const std::optional<std::string>& mask, const std::vector<Device>& devices);

// The mask that has these of its entries.
std::string select_positions(std::string_view mask, const std::vector<int>& positions);

// These fill in the GPUs and the mask's fields, and put all devices in the pool. `devices` is absent where no driver
// can be asked.
Machine grant_by_cuda_rules(const Environment& environment, const std::optional<std::vector<Device>>& devices);
Machine grant_by_rocm_rules(const Environment& environment, const std::optional<std::vector<Device>>& devices);

// For a node without a driver. Slurm sets ROCm's variable beside CUDA's on any GPU node.
bool masks_suggest_rocm(const Environment& environment);

// Slurm writes a node's grant into these, unless gres.conf leaves some out.
inline constexpr std::array kSlurmMasks = {kCudaMask, kRocmMask, "GPU_DEVICE_ORDINAL"};

// The masks that ROCm applies to what ROCR_VISIBLE_DEVICES leaves. It heeds the first that is set.
inline constexpr std::array kSecondRocmMasks = {kHipMask, kCudaMask, "GPU_DEVICE_ORDINAL"};

}  // namespace dlrun
