// A double of libnvidia-ml.so.1, after the nvml.h of CUDA 13.2.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <map>
#include <mutex>

#include "script.hpp"

using gpu_driver::Gpu;

namespace {

constexpr int kInvalidArgument = 2;
constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;
constexpr int kInsufficientSize = 7;
constexpr int kTimeout = 10;
constexpr int kGpuIsLost = 15;
constexpr int kVersionMismatch = 18;
constexpr std::uint64_t kXidCriticalError = 8;
constexpr unsigned kMostMigInstances = 7;

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

int copy_text(const std::string& text, char* to, unsigned size) {
  return std::snprintf(to, size, "%s", text.c_str()) < static_cast<int>(size) ? 0 : kInsufficientSize;
}

struct ProcessInfo {
  unsigned pid;
  std::uint64_t bytes;
};

struct EventData {
  Gpu* device;
  std::uint64_t type, data;
  unsigned gpu_instance, compute_instance;
};

struct EventSet {
  std::mutex mutex;
  std::map<Gpu*, std::size_t> past_events;
};

std::ifstream script_of(const std::string& name, const Gpu& gpu) {
  return gpu_driver::open_script(name + "-" + std::to_string(gpu.bus));
}

struct Load {
  std::uint64_t mebibytes = 600;
  std::vector<ProcessInfo> processes;
};

Load load_of(const Gpu& gpu) {
  Load load;
  auto file = script_of("load", gpu);
  file >> load.mebibytes;
  for (ProcessInfo it{}; file >> it.pid >> it.bytes;) load.processes.push_back({it.pid, it.bytes << 20U});
  return load;
}

std::vector<EventData> events_of(Gpu* gpu) {
  std::vector<EventData> events;
  auto file = script_of("xids", *gpu);
  for (EventData it{gpu, kXidCriticalError, 0, 0, ~0U}; file >> it.data >> it.gpu_instance;) events.push_back(it);
  return events;
}

// What every query of a GPU returns, as when it has fallen off the bus.
int status_of(const Gpu& gpu) {
  int status = 0;
  script_of("status", gpu) >> status;
  return status;
}

template <typename Number>
int query(const char* name, const Gpu* gpu, Number* to, Number usual) {
  if (const int status = status_of(*gpu)) return status;
  script_of(name, *gpu) >> usual;
  *to = usual;
  return 0;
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
  if (const int status = status_of(*gpu)) return status;
  constexpr std::uint64_t kAll = 81920;
  const std::uint64_t used = load_of(*gpu).mebibytes;
  *bytes = {kAll << 20U, (kAll - used) << 20U, used << 20U};
  return 0;
}

// It is the last query of a reading.
EXPORTED int nvmlDeviceGetComputeRunningProcesses(Gpu* gpu, unsigned* count, ProcessInfo* processes) {
  if (const int status = status_of(*gpu)) return status;
  const Load load = load_of(*gpu);
  const bool fits = load.processes.size() <= *count;
  *count = load.processes.size();
  if (fits) std::copy(load.processes.begin(), load.processes.end(), processes);
  gpu_driver::happen("reading-" + std::to_string(gpu->bus));
  return fits ? 0 : kInsufficientSize;
}

EXPORTED int nvmlDeviceGetHandleByPciBusId_v2(const char* address, Gpu** gpu) {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned slot = 0;
  if (std::sscanf(address, "%x:%x:%x", &domain, &bus, &slot) != 3) return kInvalidArgument;  // NOLINT(cert-err34-c)
  for (Gpu& one : gpu_driver::gpus()) {
    if (one.domain != domain || one.bus != bus) continue;
    *gpu = &one;
    return one.status != 0 ? one.status : status_of(one);
  }
  return kNotFound;
}

EXPORTED int nvmlDeviceGetHandleByUUID(const char* uuid, Gpu** instance) {
  for (Gpu& gpu : gpu_driver::gpus()) {
    for (Gpu& one : gpu.mig_instances) {
      *instance = &one;
      if (one.uuid == uuid) return 0;
    }
  }
  return kNotFound;
}

// Its place on its GPU.
EXPORTED int nvmlDeviceGetGpuInstanceId(Gpu* instance, unsigned* id) {
  for (Gpu& gpu : gpu_driver::gpus()) {
    if (gpu.bus == instance->bus) *id = instance - gpu.mig_instances.data();
  }
  return 0;
}

EXPORTED int nvmlDeviceGetTotalEccErrors(Gpu* gpu, int error_type, int counter_type, std::uint64_t* count) {
  return error_type == 1 && counter_type == 0 ? query<std::uint64_t>("errors", gpu, count, 0) : kNotSupported;
}

EXPORTED int nvmlDeviceGetCurrentClocksEventReasons(Gpu* gpu, std::uint64_t* reasons) {
  return query<std::uint64_t>("reasons", gpu, reasons, 0);
}

EXPORTED int nvmlDeviceGetClockInfo(Gpu* gpu, int /*type*/, unsigned* megahertz) {
  return query("clock", gpu, megahertz, 2000U);
}

EXPORTED int nvmlDeviceGetMaxClockInfo(Gpu* gpu, int /*type*/, unsigned* megahertz) {
  return query("highest-clock", gpu, megahertz, 2000U);
}

// The share of the time with a kernel running comes first, and that of memory traffic second.
EXPORTED int nvmlDeviceGetUtilizationRates(Gpu* gpu, unsigned* percents) {
  if (gpu->mig_enabled) return kNotSupported;
  query("memory-busy", gpu, percents + 1, 0U);
  return query("busy", gpu, percents, 0U);
}

EXPORTED int nvmlDeviceGetEnforcedPowerLimit(Gpu* gpu, unsigned* milliwatts) {
  return query("power-limit", gpu, milliwatts, 700'000U);
}

EXPORTED int nvmlDeviceGetPowerManagementDefaultLimit(Gpu* gpu, unsigned* milliwatts) {
  return query("default-power-limit", gpu, milliwatts, 700'000U);
}

EXPORTED int nvmlEventSetCreate(EventSet** set) {
  static EventSet only;
  *set = &only;
  return 0;
}

// What came before this call is not recorded.
EXPORTED int nvmlDeviceRegisterEvents(Gpu* gpu, std::uint64_t types, EventSet* set) {
  if (types != kXidCriticalError) return kNotSupported;
  const std::lock_guard lock(set->mutex);
  set->past_events[gpu] = events_of(gpu).size();
  return 0;
}

EXPORTED int nvmlEventSetWait_v2(EventSet* set, EventData* data, unsigned milliseconds) {
  for (unsigned waited = 0; waited <= milliseconds; waited += 10, usleep(10'000)) {
    const std::lock_guard lock(set->mutex);
    for (auto& [gpu, past] : set->past_events) {
      const auto events = events_of(gpu);
      if (past >= events.size()) continue;
      *data = events[past++];
      gpu_driver::happen("xid");
      return 0;
    }
  }
  return kTimeout;
}
// NOLINTEND(readability-identifier-naming)
