// What the readings of a node's GPUs mean for one attempt. It does no I/O and reads no clock.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "base/time.hpp"
#include "devices/gpu_sensor.hpp"
#include "plan/plan.hpp"
#include "protocol/gpus.hpp"

namespace dlrun {

class GpuHealth {
 public:
  // The readings in throttle_time(). A GPU stays throttled if it is in most of them.
  static constexpr int kLongRun = 12;

  // Absent for a process that is not the job's.
  using RankOfProcess = std::function<std::optional<int>(int pid)>;

  GpuHealth() = default;
  // `overlaps` means that the GPUs are shared on purpose.
  GpuHealth(const NodePlan& node, bool overlaps);

  // These two give what the head is to hear.
  std::vector<GpuTrouble> on_readings(const std::vector<GpuReading>& readings, const RankOfProcess& rank_of,
                                      Milliseconds now);
  std::optional<GpuTrouble> on_xid(const XidEvent& event, Milliseconds now);

  // "its GPU has fallen off the bus", or nothing.
  std::string trouble_of(int rank, Milliseconds now) const;

  // How much of the time the rank's GPU has lately had a kernel running.
  std::optional<int> busy_percent_of(int rank) const;
  // Whether a kernel runs on one of its GPUs all the time and touches no memory, as one that waits for a peer does.
  bool spins(int rank) const;

  // Null before the first.
  const GpuReading* last_reading(const std::string& gpu) const;

  // What the attempt's processes still have of a GPU's memory, once they have ended.
  std::int64_t held_bytes(const std::string& gpu) const;

 private:
  struct Watched {
    std::set<int> ranks;  // By the plan, or by their processes. Without any, the GPU is someone else's.
    std::set<int> own_processes;
    std::optional<GpuReading> first;
    std::int64_t first_unclaimed_bytes = 0;
    std::deque<GpuReading> readings;  // The last ones.
    bool is_shared = false;           // With processes that NVML may not list.
    bool is_in_use = false;
    bool has_told_of_throttling = false;
    std::map<GpuTrouble::Kind, std::pair<Milliseconds, std::string>> faults;  // The last of each kind that was told.

    std::optional<std::int64_t> unclaimed_bytes(const GpuReading& reading) const;
    void add(const GpuReading& reading, const RankOfProcess& rank_of);
    std::optional<GpuTrouble> find_fault(const GpuReading& reading) const;
    std::optional<GpuTrouble> throttling(std::size_t span) const;
    std::optional<GpuTrouble> admit(GpuTrouble trouble, const std::string& gpu, Milliseconds now);
  };

  bool has_peer_with_more_power(const Watched& gpu) const;

  std::map<std::string, Watched> gpus_;
};

}  // namespace dlrun
