#include "devices/drivers.hpp"

#include <doctest/doctest.h>

#include "scratch.hpp"

namespace dlrun {

TEST_CASE("/proc gives NVIDIA's GPUs by address, less those whose device file is not there") {
  const Scratch root;
  CHECK_FALSE(read_nvidia_proc(root.path()));
  root.write("proc/driver/nvidia/gpus/0000:b1:00.0/information", "GPU UUID: \t GPU-????\nDevice Minor: \t 0\n");
  root.write("proc/driver/nvidia/gpus/0000:3b:00.0/information", "Model: X\nGPU UUID: GPU-ab\nDevice Minor: \t 5\n");
  root.write("proc/driver/nvidia/gpus/0000:03:00.0/information", "Device Minor: \t 6\nGPU Excluded:\t Yes\n");
  const auto all = read_nvidia_proc(root.path()).value();
  REQUIRE(all.size() == 2);
  CHECK(all[0].uuid == "GPU-ab");
  CHECK(all[1].uuid.empty());

  for (const char* file : {"dev/nvidiactl", "dev/nvidia0", "dev/nvidia6"}) root.write(file, "");
  const auto ours = read_nvidia_proc(root.path()).value();
  REQUIRE(ours.size() == 1);
  CHECK(ours[0].bus == bus_name(0, 0xb1, 0));
}

TEST_CASE("sysfs gives AMD's GPUs, less processors and those whose device file is not there") {
  const Scratch root;
  const std::string nodes = "sys/class/kfd/kfd/topology/nodes/";
  root.write(nodes + "0/properties", "simd_count 0\ndrm_render_minor 0\n");
  root.write(nodes + "1/properties", "simd_count 440\ndrm_render_minor 128\n");
  root.write(nodes + "2/properties",
             "simd_count 440\nlocation_id 49408\ndomain 1\ndrm_render_minor 129\nunique_id 18446744073709551615\n");
  root.write("dev/dri/renderD129", "");
  const auto devices = read_kfd(root.path()).value();
  REQUIRE(devices.size() == 1);
  CHECK(devices[0].bus == bus_name(1, 0xc1, 0));
  CHECK(devices[0].uuid == "GPU-ffffffffffffffff");
}

}  // namespace dlrun
