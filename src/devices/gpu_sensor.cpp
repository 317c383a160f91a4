#include "devices/gpu_sensor.hpp"

#include <unistd.h>

#include <algorithm>

namespace dlrun {
namespace {

constexpr unsigned kMostProcesses = 256;
constexpr unsigned kEventWaitMilliseconds = 5000;

int percent_of(unsigned part, unsigned whole) {
  return part == 0 || whole == 0 ? -1 : static_cast<int>(std::uint64_t{100} * part / whole);
}

}  // namespace

GpuSensor::GpuSensor() : works_(library_.call("nvmlInit_v2") == 0) {
  if (works_) library_.call("nvmlEventSetCreate", &events_);
}

int GpuSensor::open(const Gpu& gpu, Opened& opened) {
  const std::lock_guard lock(mutex_);
  if (const auto known = std::ranges::find(opened_, gpu.id, &Opened::gpu); known != opened_.end()) {
    opened = *known;
    return 0;
  }
  opened.gpu = gpu.id;
  const int status = library_.call("nvmlDeviceGetHandleByPciBusId_v2", gpu.bus.c_str(), &opened.device);
  if (status != 0) return status;
  if (gpu.id.starts_with("MIG-") && library_.call("nvmlDeviceGetHandleByUUID", gpu.id.c_str(), &opened.instance) == 0)
    library_.call("nvmlDeviceGetGpuInstanceId", opened.instance, &opened.instance_id);
  if (std::ranges::count(opened_, opened.device, &Opened::device) == 0)
    library_.call("nvmlDeviceRegisterEvents", opened.device, nvml::kXidEvent, events_);
  opened_.push_back(opened);
  return 0;
}

GpuReading GpuSensor::read(const Gpu& gpu) {
  GpuReading reading{gpu.id};
  const auto is_good = [&](int status) {
    reading.is_lost |= status == nvml::kGpuIsLost;
    reading.needs_reset |= status == nvml::kResetRequired;
    return status == 0;
  };
  const auto ask = [&](auto... words) { return !reading.is_lost && is_good(library_.call(words...)); };
  Opened opened;
  if (!is_good(open(gpu, opened))) return reading;

  // The counter is the whole device's, and an error in one MIG instance does not harm the others.
  std::int64_t errors = 0;
  if (!gpu.id.starts_with("MIG-") &&
      ask("nvmlDeviceGetTotalEccErrors", opened.device, nvml::kUncorrectedErrors, nvml::kSinceDriverLoaded, &errors))
    reading.uncorrected_errors = errors;

  // The function has had a new name since driver 535, and the old one is deprecated.
  if (!ask("nvmlDeviceGetCurrentClocksEventReasons", opened.device, &reading.clock_reasons))
    ask("nvmlDeviceGetCurrentClocksThrottleReasons", opened.device, &reading.clock_reasons);
  unsigned present = 0;
  unsigned most = 0;
  if (ask("nvmlDeviceGetClockInfo", opened.device, nvml::kSmClock, &present) &&
      ask("nvmlDeviceGetMaxClockInfo", opened.device, nvml::kSmClock, &most))
    reading.clock_percent = percent_of(present, most);
  if (ask("nvmlDeviceGetEnforcedPowerLimit", opened.device, &present) &&
      ask("nvmlDeviceGetPowerManagementDefaultLimit", opened.device, &most))
    reading.power_limit_percent = percent_of(present, most);
  if (nvml::Utilization use{}; ask("nvmlDeviceGetUtilizationRates", opened.device, &use)) {
    reading.busy_percent = static_cast<int>(use.gpu);
    reading.memory_busy_percent = static_cast<int>(use.memory);
  }

  const nvml::Handle own_part = opened.instance != nullptr ? opened.instance : opened.device;
  if (nvml::Memory memory{}; ask("nvmlDeviceGetMemoryInfo", own_part, &memory)) {
    reading.used_bytes = memory.used;
    reading.total_bytes = memory.total;
  }
  unsigned count = kMostProcesses;
  reading.processes.resize(count);
  const bool has_list = ask("nvmlDeviceGetComputeRunningProcesses", own_part, &count, reading.processes.data());
  reading.processes.resize(has_list ? count : 0);
  return reading;
}

XidEvent GpuSensor::await_xid() {
  for (;;) {
    nvml::Event event{};
    const int status = library_.call("nvmlEventSetWait_v2", events_, &event, kEventWaitMilliseconds);
    if (status != 0 && status != nvml::kTimeout) sleep(1);  // If a GPU is lost, the next reading tells which.
    if (status != 0) continue;
    const std::lock_guard lock(mutex_);
    for (const Opened& opened : opened_) {
      const bool is_in_own_part = event.gpu_instance == nvml::kNoInstance || event.gpu_instance == opened.instance_id;
      if (opened.device == event.device && is_in_own_part) return {opened.gpu, static_cast<int>(event.xid)};
    }
  }
}

}  // namespace dlrun
