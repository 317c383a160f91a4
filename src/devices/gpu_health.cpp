#include "devices/gpu_health.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "devices/xids.hpp"

namespace dlrun {
namespace {

using Kind = GpuTrouble::Kind;

constexpr std::size_t kShortRun = 3;  // NVML may give a reason just because the clock is changing.
constexpr int kThrottledPercent = 80;
constexpr int kLoweredLimitPercent = 90;
constexpr std::int64_t kNoiseBytes = std::int64_t{128} << 20U;  // Less than a CUDA context takes.
constexpr std::int64_t kMostIdleBytes = std::int64_t{3} << 29U;
constexpr Milliseconds kRepeat = 10 * kSecond;  // One bad kernel can bring hundreds of errors.
constexpr Milliseconds kFresh = 2 * kMinute;

constexpr std::uint64_t kAlarms = nvml::kHeat | nvml::kPowerBrake | nvml::kHardwareSlowdown;

// A busy GPU is always capped by its power limit, so that counts only if someone has lowered the limit.
std::string throttle_reason(const GpuReading& reading) {
  if (reading.clock_percent < 0 || reading.clock_percent > kThrottledPercent) return "";
  const auto has = [&](std::uint64_t reasons) { return (reading.clock_reasons & reasons) != 0; };
  if (has(nvml::kHeat)) return "it is too hot";
  if (has(nvml::kPowerBrake)) return "the power supply has told it to slow down";
  if (has(nvml::kHardwareSlowdown)) return "it is too hot or short of power";
  if (!has(nvml::kPowerCap) || reading.power_limit_percent < 0 || reading.power_limit_percent > kLoweredLimitPercent)
    return "";
  return format("its power limit is set to {}% of the default", reading.power_limit_percent);
}

}  // namespace

GpuHealth::GpuHealth(const NodePlan& node, bool overlaps) {
  for (const auto& id : node.gpus.value().ids) gpus_[id].is_shared = overlaps;
  for (int local_rank = 0; local_rank < node.workers; ++local_rank)
    gpus_[node.gpu_of(local_rank).value()].ranks.insert(node.first_rank + local_rank);
}

// All that is used but for the memory of other people's processes. NVML lists no process of another container, and in
// a container it may list the job's own by ids that mean nothing there.
std::optional<std::int64_t> GpuHealth::Watched::unclaimed_bytes(const GpuReading& reading) const {
  if (reading.used_bytes < 0) return std::nullopt;
  std::int64_t bytes = reading.used_bytes;
  for (const nvml::Process& process : reading.processes) {
    if (own_processes.contains(process.pid)) continue;
    if (process.bytes < 0) return std::nullopt;
    bytes -= process.bytes;
  }
  return bytes;
}

void GpuHealth::Watched::add(const GpuReading& reading, const RankOfProcess& rank_of) {
  std::int64_t own_bytes = 0;
  for (const nvml::Process& process : reading.processes) {
    const auto rank = rank_of(process.pid);
    if (!rank) continue;
    ranks.insert(*rank);
    own_processes.insert(process.pid);
    own_bytes += std::max<std::int64_t>(process.bytes, 0);
  }
  if (!first) {
    first = reading;
    const auto unclaimed = unclaimed_bytes(reading);
    first_unclaimed_bytes = unclaimed.value_or(0) - own_bytes;
    is_shared |= !unclaimed || first_unclaimed_bytes > kMostIdleBytes;
  }
  const bool was_empty = !is_shared && first->processes.empty();
  is_in_use |= !own_processes.empty() || (was_empty && reading.used_bytes > first->used_bytes + kNoiseBytes);
  readings.push_back(reading);
  if (readings.size() > kLongRun) readings.pop_front();
}

std::optional<GpuTrouble> GpuHealth::Watched::find_fault(const GpuReading& reading) const {
  const GpuReading before = readings.empty() ? GpuReading() : readings.back();
  if (reading.is_lost && !before.is_lost) return GpuTrouble{Kind::kLost, "has fallen off the bus"};
  if (reading.needs_reset && !before.needs_reset) return GpuTrouble{Kind::kHardware, "needs a reset"};
  if (before.uncorrected_errors >= 0 && reading.uncorrected_errors > before.uncorrected_errors)
    return GpuTrouble{Kind::kHardware, "has had an uncorrectable memory error"};
  return std::nullopt;
}

// The typical state of the last `span` readings, if it was throttled in two thirds of them.
std::optional<GpuTrouble> GpuHealth::Watched::throttling(std::size_t span) const {
  std::vector<const GpuReading*> slow;
  for (std::size_t age = 0; age < std::min(span, readings.size()); ++age) {
    if (const GpuReading& it = readings[readings.size() - 1 - age]; !throttle_reason(it).empty()) slow.push_back(&it);
  }
  if (3 * slow.size() < 2 * span) return std::nullopt;
  std::ranges::sort(slow, {}, &GpuReading::clock_percent);
  const GpuReading& typical = *slow[slow.size() / 2];
  return GpuTrouble{
      .kind = Kind::kThrottled,
      .text = format("is throttled to {}% of its clock because {}", typical.clock_percent, throttle_reason(typical)),
      .clock_percent = typical.clock_percent};
}

std::optional<GpuTrouble> GpuHealth::Watched::admit(GpuTrouble trouble, const std::string& gpu, Milliseconds now) {
  // NVML does not say whose kernel it was.
  const auto is_own = [&](const nvml::Process& process) { return own_processes.contains(process.pid); };
  const bool may_be_others = is_shared || (first && !std::ranges::all_of(first->processes, is_own));
  const bool is_of_kernel = trouble.kind == Kind::kProgram || trouble.kind == Kind::kUnclear;
  if (ranks.empty() || (is_of_kernel && may_be_others)) return std::nullopt;
  if (trouble.kind == Kind::kLost && !is_in_use) trouble.kind = Kind::kHardware;
  if (const auto told = faults.find(trouble.kind); told != faults.end() && now < told->second.first + kRepeat)
    return std::nullopt;
  if (trouble.kind != Kind::kThrottled) faults[trouble.kind] = {now, trouble.text};
  trouble.rank = *ranks.begin();
  trouble.gpu = gpu;
  return trouble;
}

std::vector<GpuTrouble> GpuHealth::on_readings(const std::vector<GpuReading>& readings, const RankOfProcess& rank_of,
                                               Milliseconds now) {
  std::vector<GpuTrouble> news;
  for (const GpuReading& reading : readings) {
    if (!gpus_.contains(reading.gpu)) continue;
    Watched& gpu = gpus_.at(reading.gpu);
    auto trouble = gpu.find_fault(reading);
    gpu.add(reading, rank_of);
    if (!trouble && !gpu.has_told_of_throttling && gpu.readings.size() == kLongRun) trouble = gpu.throttling(kLongRun);
    if (trouble) trouble = gpu.admit(std::move(*trouble), reading.gpu, now);
    if (!trouble) continue;
    gpu.has_told_of_throttling |= trouble->kind == Kind::kThrottled;
    news.push_back(std::move(*trouble));
  }
  return news;
}

std::optional<GpuTrouble> GpuHealth::on_xid(const XidEvent& event, Milliseconds now) {
  auto trouble = explain_xid(event.xid);
  if (!trouble || !gpus_.contains(event.gpu)) return std::nullopt;
  return gpus_.at(event.gpu).admit(std::move(*trouble), event.gpu, now);
}

bool GpuHealth::has_peer_with_more_power(const Watched& gpu) const {
  return std::ranges::any_of(gpus_, [&](const auto& entry) {
    const Watched& peer = entry.second;
    return !peer.ranks.empty() && !peer.readings.empty() &&
           peer.readings.back().power_limit_percent > gpu.readings.back().power_limit_percent;
  });
}

std::string GpuHealth::trouble_of(int rank, Milliseconds now) const {
  std::map<Kind, std::string> found;
  for (const auto& [id, gpu] : gpus_) {
    if (!gpu.ranks.contains(rank)) continue;
    for (const auto& [kind, told] : gpu.faults) {
      if (kind >= Kind::kHardware || now < told.first + kFresh) found[kind] = told.second;
    }
    const auto slow = gpu.throttling(kShortRun);
    const auto is_alarmed = [](const GpuReading& reading) { return (reading.clock_reasons & kAlarms) != 0; };
    // Many sites lower the limit of every GPU.
    if (slow && (std::ranges::any_of(gpu.readings, is_alarmed) || has_peer_with_more_power(gpu)))
      found[Kind::kThrottled] = slow->text;
  }
  return found.empty() ? "" : "its GPU " + found.rbegin()->second;
}

std::optional<int> GpuHealth::busy_percent_of(int rank) const {
  constexpr std::size_t kReadings = 4;  // Earlier ones may be of the start.
  int sum = 0;
  int count = 0;
  for (const auto& [id, gpu] : gpus_) {
    if (gpu.ranks != std::set{rank} || gpu.is_shared) continue;
    for (std::size_t age = 0; age < std::min(kReadings, gpu.readings.size()); ++age) {
      const int percent = gpu.readings[gpu.readings.size() - 1 - age].busy_percent;
      if (percent < 0) continue;
      sum += percent;
      ++count;
    }
  }
  return count == 0 ? std::nullopt : std::optional(sum / count);
}

bool GpuHealth::spins(int rank) const {
  return std::ranges::any_of(gpus_, [&](const auto& entry) {
    const Watched& gpu = entry.second;
    if (!gpu.ranks.contains(rank) || gpu.readings.empty()) return false;
    return gpu.readings.back().busy_percent >= 99 && gpu.readings.back().memory_busy_percent == 0;
  });
}

const GpuReading* GpuHealth::last_reading(const std::string& id) const {
  const auto found = gpus_.find(id);
  return found == gpus_.end() || found->second.readings.empty() ? nullptr : &found->second.readings.back();
}

std::int64_t GpuHealth::held_bytes(const std::string& id) const {
  const auto found = gpus_.find(id);
  if (found == gpus_.end() || found->second.ranks.empty() || found->second.readings.empty()) return 0;
  const Watched& gpu = found->second;
  std::int64_t bytes = 0;
  for (const nvml::Process& process : gpu.readings.back().processes) {
    if (gpu.own_processes.contains(process.pid)) bytes += process.bytes;
  }
  if (const auto unclaimed = gpu.unclaimed_bytes(gpu.readings.back()); unclaimed && !gpu.is_shared)
    bytes = std::max(bytes, *unclaimed - gpu.first_unclaimed_bytes);
  return bytes > kNoiseBytes ? bytes : 0;
}

}  // namespace dlrun
