// Reads the state of NVIDIA's GPUs from NVML. A wedged driver blocks every call for ever, so only a child makes them.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "devices/library.hpp"
#include "devices/nvml.hpp"
#include "plan/machine.hpp"

namespace dlrun {

// A negative number is not known.
struct GpuReading {
  std::string gpu;
  bool is_lost = false;
  bool needs_reset = false;
  std::int64_t uncorrected_errors = -1;
  std::uint64_t clock_reasons = 0;
  int clock_percent = -1;        // Of its highest.
  int power_limit_percent = -1;  // Of its default.
  std::int64_t used_bytes = -1;
  std::vector<nvml::Process> processes;
  int busy_percent = -1;  // Of the last second or less.
  int memory_busy_percent = -1;
  std::int64_t total_bytes = -1;
};

struct XidEvent {
  std::string gpu;
  int xid = 0;
};

class GpuSensor {
 public:
  GpuSensor();

  // False if NVML is missing or does not work.
  explicit operator bool() const { return works_; }

  // From a GPU's first reading on, its Xid errors are recorded.
  GpuReading read(const Gpu& gpu);

  // Blocks until there is one. Another thread may call it.
  XidEvent await_xid();

 private:
  struct Opened {
    std::string gpu;
    nvml::Handle device = nullptr;
    nvml::Handle instance = nullptr;  // Under MIG, the job's part of the device.
    unsigned instance_id = nvml::kNoInstance;
  };

  // Gives NVML's status.
  int open(const Gpu& gpu, Opened& opened);

  const Library library_{nvml::kLibrary};
  bool works_ = false;
  nvml::Handle events_ = nullptr;
  std::mutex mutex_;  // For `opened_`.
  std::vector<Opened> opened_;
};

}  // namespace dlrun
