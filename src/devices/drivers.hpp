// Asking the drivers. A wedged one blocks these for ever, so only the discovery process calls them. Each lists the GPUs
// that this process may open, and is absent when its source is not there. `root` is prefixed to /proc, /sys and /dev.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "base/format.hpp"

namespace dlrun {

// A GPU that this process may open, before any mask.
struct Device {
  std::string uuid;  // Empty if unknown.
  std::string bus;   // Likewise.
  std::string model;
  std::vector<std::string> mig_instances;
};

// The one spelling of a PCI address, which sorts as the addresses do.
inline std::string bus_name(unsigned domain, unsigned bus, unsigned slot) {
  return format("{:08x}:{:02x}:{:02x}", domain, bus, slot);
}

using Devices = std::optional<std::vector<Device>>;

// By PCI address. NVML knows MIG instances and WSL; /proc needs no library.
Devices ask_nvml(std::vector<std::string>& notes);
Devices read_nvidia_proc(const std::string& root);

struct GpuLoad {
  std::string bus;
  std::int64_t used_bytes = 0;
  std::int64_t total_bytes = 0;
  unsigned processes = 0;
};

struct NvidiaState {
  std::string driver;  // Its version; empty if NVML does not work.
  std::vector<GpuLoad> loads;
};

NvidiaState ask_nvml_state();

// The PCI addresses in CUDA's own order, whatever the mask. It initialises CUDA, which can take seconds.
std::optional<std::vector<std::string>> ask_cuda_order();

// In ROCm's order.
Devices read_kfd(const std::string& root);

}  // namespace dlrun
