#include <cstdlib>

#include "devices/drivers.hpp"
#include "devices/library.hpp"
#include "plan/machine.hpp"

namespace dlrun {

std::optional<std::vector<std::string>> ask_cuda_order() {
  // The values of CUdevice_attribute.
  constexpr int kPciBus = 33;
  constexpr int kPciSlot = 34;
  constexpr int kPciDomain = 50;

  unsetenv(kCudaMask);
  const Library cuda("libcuda.so.1");
  int count = 0;
  if (cuda.call("cuInit", 0U) != 0 || cuda.call("cuDeviceGetCount", &count) != 0) return std::nullopt;
  std::vector<std::string> buses;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    if (cuda.call("cuDeviceGet", &device, ordinal) != 0) return std::nullopt;
    const auto attribute = [&](int which) {
      int value = 0;
      cuda.call("cuDeviceGetAttribute", &value, which, device);
      return value;
    };
    buses.push_back(bus_name(attribute(kPciDomain), attribute(kPciBus), attribute(kPciSlot)));
  }
  return buses;
}

}  // namespace dlrun
