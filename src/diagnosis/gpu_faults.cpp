#include "diagnosis/gpu_faults.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kRecent = kMinute;
constexpr Milliseconds kTimeToHear = 2 * kSecond;    // Killing a rank can bring on errors too, but later.
constexpr Milliseconds kLongestWait = 35 * kMinute;  // PyTorch gives a collective up to 30 minutes.
constexpr int kWellBelowPercent = 80;

// A rank that waits for a broken GPU fails only when its time is up.
bool may_have_waited(const Cause& cause) {
  const std::string text = to_lower(join(cause.lines, "\n"));
  const auto has = [&](std::string_view word) { return text.find(word) != std::string::npos; };
  return cause.kind == Cause::Kind::kHang || has("nccl") || has("cuda error") || has("timeout") || has("timed out");
}

}  // namespace

std::string GpuFaults::describe(const GpuTrouble& trouble) const {
  return format("GPU {} on {} (rank {}) {}", printable(trouble.gpu), plan_.node_of(trouble.rank).host, trouble.rank,
                printable(trouble.text));
}

std::optional<std::string> GpuFaults::on_trouble(const GpuTrouble& trouble, Milliseconds now) {
  if (trouble.kind == GpuTrouble::Kind::kThrottled) {
    throttled_.push_back(trouble);
    // If the peers are throttled too, they are about to say so.
    if (!comparison_time_ && !has_told_of_throttling_) comparison_time_ = now + throttle_time(timeouts_) / 4;
    return std::nullopt;
  }
  const auto [entry, is_new] = faults_.try_emplace({trouble.rank, trouble.gpu, trouble.kind}, Heard{trouble, now});
  entry->second.last = now;
  if (trouble.kind == GpuTrouble::Kind::kLost && !fatal_) fatal_ = blame(trouble, {});
  return is_new && trouble.kind == GpuTrouble::Kind::kHardware ? std::optional(describe(trouble)) : std::nullopt;
}

std::optional<std::string> GpuFaults::on_time(Milliseconds now) {
  if (!comparison_time_ || now < *comparison_time_) return std::nullopt;
  comparison_time_.reset();
  std::size_t gpus = 0;
  for (const NodePlan& node : plan_.nodes)
    gpus += node.gpus ? std::min<std::size_t>(node.workers, node.gpus->ids.size()) : 0;
  std::ranges::sort(throttled_, {}, &GpuTrouble::clock_percent);
  const int usual = gpus / 2 < throttled_.size() ? throttled_[gpus / 2].clock_percent : 100;
  const auto count = std::ranges::count_if(
      throttled_, [&](const GpuTrouble& gpu) { return 100 * gpu.clock_percent <= kWellBelowPercent * usual; });
  if (count == 0) return std::nullopt;
  has_told_of_throttling_ = true;
  return format("{}, and has been for {}; it may hold the whole job back{}", describe(throttled_.front()),
                describe_duration(throttle_time(timeouts_)),
                count > 1 ? format(", as may {}", count_of(count - 1, "other GPU")) : "");
}

Cause GpuFaults::blame(const GpuTrouble& trouble, Cause effect) const {
  const NodePlan& node = plan_.node_of(trouble.rank);
  Cause cause = std::move(effect);
  if (!cause.summary.empty()) {
    for (auto& line : cause.lines) line.insert(0, "  ");
    cause.lines.insert(cause.lines.begin(), "then " + cause.summary);
  }
  if (cause.rank && cause.kind != Cause::Kind::kHang) cause.victims.push_back(*cause.rank);
  for (const int rank : std::exchange(cause.alike, {})) cause.victims.push_back(rank);
  std::erase(cause.victims, trouble.rank);
  std::ranges::sort(cause.victims);
  if (cause.rank != trouble.rank) cause.signal = 0;
  cause.kind = Cause::Kind::kGpu;
  cause.summary = describe(trouble);
  cause.hint =
      format("the fault is the node's, not the program's: tell the administrator, and use --exclude {}", node.host);
  cause.rank = trouble.rank;
  cause.agent = node.agent;
  cause.host = node.host;
  cause.gpu = trouble.gpu;
  cause.gpu_trouble = trouble;
  return cause;
}

bool GpuFaults::has_led_to(const Heard& fault, const Cause& cause, Milliseconds ended) const {
  if (fault.first > ended + kTimeToHear) return false;
  return ended - fault.last <= (may_have_waited(cause) ? kLongestWait + timeouts_.hang : kRecent);
}

Cause GpuFaults::explain(Cause cause, Milliseconds ended) const {
  using Kind = Cause::Kind;
  if (cause.kind == Kind::kGpu || cause.kind == Kind::kSpawn || cause.kind == Kind::kNodeLost || cause.out_of_memory)
    return cause;
  const Heard* worst = nullptr;
  for (const auto& [key, fault] : faults_) {
    // A rank that dies takes its memory from under the others' kernels, so a lesser error blames nobody.
    if ((!fault.trouble.is_hardware_fault() && fault.trouble.rank != cause.rank) || !has_led_to(fault, cause, ended))
      continue;
    if (worst == nullptr || std::pair(fault.trouble.kind, -fault.first) > std::pair(worst->trouble.kind, -worst->first))
      worst = &fault;
  }
  if (worst == nullptr) return cause;
  if (worst->trouble.is_hardware_fault()) return blame(worst->trouble, std::move(cause));
  cause.gpu_trouble = worst->trouble;
  cause.lines.push_back("its GPU " + printable(worst->trouble.text));
  if (worst->trouble.kind == GpuTrouble::Kind::kProgram && cause.hint.empty())
    cause.hint =
        "that is usually a bug in the program, not in the GPU; -x CUDA_LAUNCH_BLOCKING=1 shows which call has it";
  return cause;
}

}  // namespace dlrun
