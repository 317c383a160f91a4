#include "devices/gpus.hpp"

#include <doctest/doctest.h>

#include "scratch.hpp"

namespace dlrun {

using Ids = std::vector<std::string>;

TEST_CASE("a mask's entries are opaque, and one that names no device ends it") {
  CHECK(parse_gpu_mask("3, GPU-ab12,MIG-x/1/2") == Ids{"3", "GPU-ab12", "MIG-x/1/2"});
  CHECK(parse_gpu_mask("0,2,-1,1") == Ids{"0", "2"});
  for (const char* mask : {"", "-1", "NoDevFiles", "0,0"}) CHECK(parse_gpu_mask(mask).empty());
}

TEST_CASE("without a mask, the grant is the driver's GPUs whose device files are there") {
  const Scratch root;
  root.write("proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: X\nDevice Minor: \t 0\nGPU Excluded:\t No\n");
  root.write("proc/driver/nvidia/gpus/0000:02:00.0/information", "Device Minor: \t 5\n");
  root.write("proc/driver/nvidia/gpus/0000:03:00.0/information", "Device Minor: \t 6\nGPU Excluded:\t Yes\n");
  CHECK(granted_gpus({}, root.path()) == Ids{"0", "1"});
  for (const char* device : {"dev/nvidiactl", "dev/nvidia5", "dev/nvidia6"}) root.write(device, "");
  CHECK(granted_gpus({}, root.path()) == Ids{"0"});
  CHECK(granted_gpus({{kGpuMaskVariable, ""}}, root.path()).empty());
}

}  // namespace dlrun
