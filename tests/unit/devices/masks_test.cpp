#include "devices/masks.hpp"

#include <doctest/doctest.h>

namespace dlrun {
namespace {

using Ids = std::vector<std::string>;

const std::vector<Device> kDevices = {{"GPU-aa11", "bus0"}, {"GPU-aa22", "bus1"}, {"GPU-bb33", "bus2"}};

Ids buses(const std::vector<Gpu>& gpus) {
  Ids found;
  for (const auto& gpu : gpus) found.push_back(gpu.bus);
  return found;
}

}  // namespace

TEST_CASE("without a driver, a mask's entries are opaque, and one that names no device ends it") {
  CHECK(parse_gpu_mask("3, GPU-ab12,MIG-x/1/2") == Ids{"3", "GPU-ab12", "MIG-x/1/2"});
  CHECK(parse_gpu_mask("0,2,-1,1") == Ids{"0", "2"});
  for (const char* mask : {"", "-1", "NoDevFiles", "0,0"}) CHECK(parse_gpu_mask(mask).empty());
}

TEST_CASE("with a driver, a mask follows CUDA's rules") {
  CHECK(buses(apply_mask(std::nullopt, kDevices)) == Ids{"bus0", "bus1", "bus2"});
  CHECK(buses(apply_mask("2,0", kDevices)) == Ids{"bus2", "bus0"});
  CHECK(buses(apply_mask("0,7,1", kDevices)) == Ids{"bus0"});
  CHECK(buses(apply_mask("1gpu2,0", kDevices)) == Ids{"bus1", "bus0"});
  CHECK(buses(apply_mask("GPU-b,GPU-aa2", kDevices)) == Ids{"bus2", "bus1"});
  CHECK(buses(apply_mask("GPU-b,GPU-aa,GPU-aa1", kDevices)) == Ids{"bus2"});
  CHECK(buses(apply_mask("0,GPU-b", kDevices)) == Ids{"bus0"});
  for (const char* mask : {"", "1,0,1", "GPU-b,GPU-bb33", "GPU-c", "x"}) CHECK(apply_mask(mask, kDevices).empty());
}

TEST_CASE("MIG instances are devices of their own, on their parent's bus") {
  const std::vector<Device> devices = {{"GPU-aa", "bus0", "", {"MIG-1", "MIG-2"}}, {"GPU-bb", "bus1"}};
  CHECK(Machine{apply_mask(std::nullopt, devices)}.gpu_ids() == Ids{"MIG-1", "MIG-2", "GPU-bb"});
  CHECK(buses(apply_mask("MIG-2,MIG-GPU-aa/1/0,MIG-GPU-aa/2/0,MIG-9", devices)) == Ids{"bus0", "bus0", "bus0"});
}

TEST_CASE("ROCm's second mask counts within its first, unless Slurm has written the same into both") {
  CHECK(grant_by_rocm_rules({{kRocmMask, "2,1"}, {kHipMask, "1"}}, kDevices).gpu_ids() == Ids{"1"});
  const Machine twice = grant_by_rocm_rules({{kRocmMask, "1,2"}, {kCudaMask, "1,2"}}, kDevices);
  CHECK(buses(twice.gpus) == Ids{"bus1", "bus2"});
  CHECK(twice.mask_is_wrong);
  CHECK(grant_by_rocm_rules({{kHipMask, "2"}}, kDevices).mask_variable == kHipMask);
  CHECK_FALSE(masks_suggest_rocm({{kRocmMask, "0"}, {kCudaMask, "0"}}));
}

}  // namespace dlrun
