// A double of libnvidia-ml.so.1.
#include <array>
#include <cstdint>
#include <cstdio>

#include "script.hpp"

using gpu_driver::Gpu;

namespace {

constexpr int kInvalidArgument = 2;
constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;
constexpr int kInsufficientSize = 7;
constexpr int kGpuIsLost = 15;
constexpr int kVersionMismatch = 18;
constexpr unsigned kMostMigInstances = 7;

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

int copy_text(const std::string& text, char* to, unsigned size) {
  return std::snprintf(to, size, "%s", text.c_str()) < static_cast<int>(size) ? 0 : kInsufficientSize;
}

struct Load {
  unsigned mebibytes = 600;
  unsigned processes = 0;
};

Load load_of(const Gpu& gpu) {
  Load load;
  gpu_driver::open_script("load-" + std::to_string(gpu.bus)) >> load.mebibytes >> load.processes;
  return load;
}

[[gnu::constructor]] void on_load() { gpu_driver::happen("load-nvml"); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED int nvmlInit_v2() {
  std::puts("a driver may print");
  std::fflush(stdout);
  return gpu_driver::happen("nvmlInit");
}

EXPORTED const char* nvmlErrorString(int status) {
  if (status == kGpuIsLost) return "GPU is lost";
  return status == kVersionMismatch ? "Driver/library version mismatch" : "Unknown Error";
}

EXPORTED int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpu_driver::gpus().size();
  return 0;
}

EXPORTED int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu** gpu) {
  if (index >= gpu_driver::gpus().size()) return kInvalidArgument;
  Gpu& found = gpu_driver::gpus()[index];
  if (found.status == 0) *gpu = &found;
  return found.status;
}

EXPORTED int nvmlDeviceGetUUID(Gpu* gpu, char* to, unsigned size) { return copy_text(gpu->uuid, to, size); }

EXPORTED int nvmlDeviceGetName(Gpu* gpu, char* to, unsigned size) { return copy_text(gpu->model, to, size); }

EXPORTED int nvmlDeviceGetPciInfo_v3(Gpu* gpu, PciInfo* pci) {
  *pci = {.domain = gpu->domain, .bus = gpu->bus};
  return 0;
}

EXPORTED int nvmlDeviceGetMigMode(Gpu* gpu, unsigned* current, unsigned* pending) {
  if (!gpu->mig_enabled) return kNotSupported;
  *current = *pending = 1;
  return 0;
}

EXPORTED int nvmlDeviceGetMaxMigDeviceCount(Gpu* gpu, unsigned* count) {
  *count = gpu->mig_enabled ? kMostMigInstances : 0;
  return 0;
}

// The instances have the odd indices, as real ones may leave gaps.
EXPORTED int nvmlDeviceGetMigDeviceHandleByIndex(Gpu* gpu, unsigned index, Gpu** instance) {
  if (index % 2 == 0 || index / 2 >= gpu->mig_instances.size()) return kNotFound;
  *instance = &gpu->mig_instances[index / 2];
  return 0;
}

EXPORTED int nvmlSystemGetDriverVersion(char* to, unsigned size) {
  std::string version = "580.65.06";
  gpu_driver::open_script("driver-version") >> version;
  return copy_text(version, to, size);
}

// All of it, what is free, and what is used.
EXPORTED int nvmlDeviceGetMemoryInfo(Gpu* gpu, std::array<std::uint64_t, 3>* bytes) {
  constexpr std::uint64_t kAll = 81920;
  const std::uint64_t used = load_of(*gpu).mebibytes;
  *bytes = {kAll << 20U, (kAll - used) << 20U, used << 20U};
  return 0;
}

EXPORTED int nvmlDeviceGetComputeRunningProcesses(Gpu* gpu, unsigned* count, void* /*processes*/) {
  *count = load_of(*gpu).processes;
  return *count == 0 ? 0 : kInsufficientSize;
}
// NOLINTEND(readability-identifier-naming)
