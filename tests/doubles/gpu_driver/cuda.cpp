// A double of libcuda.so.1. It orders and masks the GPUs by itself, so that a worker can ask which one it would open.
#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "script.hpp"

using gpu_driver::Gpu;

namespace {

constexpr int kInvalidValue = 1;
constexpr int kNotInitialised = 3;
constexpr int kNoDevice = 100;
constexpr int kInvalidDevice = 101;
constexpr int kPciBus = 33;
constexpr int kPciDevice = 34;
constexpr int kPciDomain = 50;

std::vector<Gpu> visible;
bool is_initialised = false;

std::vector<Gpu> in_order() {
  auto gpus = gpu_driver::gpus();
  std::erase_if(gpus, [](const Gpu& gpu) { return gpu.status != 0; });
  const char* order = std::getenv("CUDA_DEVICE_ORDER");
  if (order == nullptr || std::string(order) != "PCI_BUS_ID")
    std::stable_sort(gpus.begin(), gpus.end(),
                     [](auto& one, auto& other) { return one.cuda_place < other.cuda_place; });
  return gpus;
}

std::vector<Gpu> named_by(const std::string& entry, const std::vector<Gpu>& gpus) {
  std::vector<Gpu> found;
  for (std::size_t index = 0; index < gpus.size(); ++index) {
    if (entry == std::to_string(index) || gpus[index].uuid.starts_with(entry)) found.push_back(gpus[index]);
    for (const Gpu& instance : gpus[index].mig_instances) {
      if (instance.uuid == entry) found.push_back(instance);
    }
  }
  return found;
}

[[gnu::constructor]] void on_load() { gpu_driver::happen("load-cuda"); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED int cuInit(unsigned /*flags*/) {
  if (const int status = gpu_driver::happen("cuInit")) return status;
  is_initialised = true;
  visible = in_order();
  if (const char* mask = std::getenv("CUDA_VISIBLE_DEVICES")) {
    const auto all = std::move(visible);
    visible.clear();
    std::istringstream entries(mask);
    for (std::string entry; std::getline(entries, entry, ',');) {
      const auto found = named_by(entry, all);
      if (found.size() != 1) break;
      visible.push_back(found[0]);
    }
  }
  return visible.empty() ? kNoDevice : 0;
}

EXPORTED int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visible.size());
  return is_initialised ? 0 : kNotInitialised;
}

EXPORTED int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < std::ssize(visible) ? 0 : kInvalidDevice;
}

EXPORTED int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (attribute != kPciBus && attribute != kPciDevice && attribute != kPciDomain) return kInvalidValue;
  const Gpu& gpu = visible.at(device);
  *value = static_cast<int>(attribute == kPciBus ? gpu.bus : attribute == kPciDomain ? gpu.domain : 0);
  return 0;
}

EXPORTED int cuDevicePrimaryCtxRetain(Gpu** context, int device) {
  *context = &visible.at(device);
  return gpu_driver::happen("context-" + std::to_string(visible.at(device).bus));
}
// NOLINTEND(readability-identifier-naming)
