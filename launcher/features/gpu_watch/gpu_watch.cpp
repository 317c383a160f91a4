// Watches the ranks' GPUs for faults and throttling, and holds a restart back until their memory is free.

#include <unistd.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "devices/gpu_health.hpp"
#include "features/gpu_watch/sensor_process.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeForLastReadings = 250;
constexpr Milliseconds kMemoryPause = 50;
constexpr Milliseconds kNoticeableWait = kSecond;

// What outlives an attempt.
struct Watcher {
  explicit Watcher(const AgentContext& /*agent*/) {}

  SensorProcess sensor;
  std::vector<Gpu> gpus;  // These two are of the last attempt that had ranks here.
  GpuHealth health;
};

class GpuWatch : public Feature {
 public:
  explicit GpuWatch(NodeContext& context) : context_(context), watcher_(context.agent.lasting<Watcher>()) {
    watcher_.sensor.handlers = {.on_readings = [this](const auto& readings) { on_readings(readings); },
                                .on_xid = [this](const XidEvent& event) { on_xid(event); }};
  }
  ~GpuWatch() override { watcher_.sensor.handlers = {}; }

  // The answer is usually there by the time that it is needed.
  void prepare(const Hold& /*hold*/) override {
    if (!describe_held_memory(watcher_.gpus).empty()) ask();
  }

  void place(const Hold& hold) override {
    const Machine& machine = context_.hardware.machine;
    if (!context_.node.gpus || machine.mask_variable != kCudaMask) return;
    for (const auto& id : context_.node.gpus->ids) {
      if (const Gpu* gpu = machine.find_gpu(id); gpu != nullptr && !gpu->bus.empty()) gpus_.push_back({id, gpu->bus});
    }
    if (gpus_.empty()) return;
    hold_ = hold;
    wait_began_ = monotonic_now();
    await_memory();
  }

  void describe(RankView& view) override {
    if (!is_watching_) return;
    view.gpu_trouble = watcher_.health.trouble_of(view.rank, monotonic_now());
    view.gpu_busy_percent = watcher_.health.busy_percent_of(view.rank);
    view.gpu_spins = watcher_.health.spins(view.rank);
    const Milliseconds silence = watcher_.sensor.waiting_time().value_or(0);
    if (silence <= throttle_time(context_.timeouts) / 4) return add_use(view);
    if (view.gpu_trouble.empty()) view.gpu_trouble = "the GPU driver on its node does not answer";
  }

  // A lost GPU and a memory error may show only in a reading.
  void on_exit(int /*local_rank*/, int wait_status) override {
    if (!is_watching_ || wait_status == 0) return;
    has_failed_rank_ = true;
    ask();
  }

  std::vector<pid_t> resident_children() const override {
    return watcher_.sensor.pid() == 0 ? std::vector<pid_t>() : std::vector{watcher_.sensor.pid()};
  }

  void on_other_exit(pid_t pid, int /*wait_status*/) override {
    if (pid == watcher_.sensor.pid()) watcher_.sensor.note_exit();
  }

  void on_stop() override {
    memory_timer_.stop();
    poll_timer_.stop();
    hold_.reset();
  }

  void finish(const Hold& hold) override {
    if (!has_failed_rank_) return;
    ask();
    const auto waited = watcher_.sensor.waiting_time();
    if (!waited || *waited >= kTimeForLastReadings) return;
    hold_ = hold;
    finish_timer_.start(kTimeForLastReadings - *waited);
  }

 private:
  void ask() { watcher_.sensor.request_readings(watcher_.gpus); }

  // From the readings that are taken anyway. More would shorten the span over which throttling is judged.
  void add_use(RankView& view) const {
    const auto gpu = context_.node.gpu_of(view.rank - context_.node.first_rank);
    const GpuReading* reading = watcher_.health.last_reading(gpu.value_or(""));
    if (reading == nullptr) return;
    if (reading->busy_percent >= 0) view.activity.gpu_percent = reading->busy_percent;
    if (reading->used_bytes >= 0) view.activity.gpu_used_bytes = reading->used_bytes;
    if (reading->total_bytes >= 0) view.activity.gpu_total_bytes = reading->total_bytes;
  }

  // "GPU 0 (31.2 GiB)"; empty if there is none.
  std::string describe_held_memory(const std::vector<Gpu>& gpus) const {
    std::vector<std::string> held;
    for (const Gpu& gpu : gpus) {
      if (const auto bytes = watcher_.health.held_bytes(gpu.id))
        held.push_back(format("GPU {} ({})", printable(gpu.id), describe_bytes(bytes)));
    }
    return join_briefly(held);
  }

  void await_memory() {
    const std::string held = describe_held_memory(gpus_);
    if (held.empty()) return begin_watching();
    ask();
    // Without a new reading, nothing is known of the memory.
    if (watcher_.sensor.waiting_time().value_or(kNoticeableWait) >= kNoticeableWait) return begin_watching();
    const Milliseconds limit = context_.timeouts.start / 6;
    const Milliseconds waited = monotonic_now() - wait_began_;
    if (waited >= limit) {
      context_.report(Warning{format(
          "memory is still in use on {} of {}; the ranks start all the same\nhint: nvidia-smi there may show by whom",
          held, context_.host)});
      return begin_watching();
    }
    if (waited >= kNoticeableWait && !std::exchange(has_told_of_wait_, true)) {
      context_.report(Warning{format("waiting up to {} for the last attempt's memory to be freed on {} of {}",
                                     describe_duration(limit), held, context_.host)});
    }
    memory_timer_.start(kMemoryPause);
  }

  void begin_watching() {
    is_watching_ = true;
    watcher_.gpus = gpus_;
    watcher_.health = GpuHealth(context_.node, context_.job.gpus.sharing == Sharing::kOverlaps);
    watcher_.sensor.start(context_.command.environment);
    poll();
    hold_.reset();
  }

  void poll() {
    ask();
    poll_timer_.start(throttle_time(context_.timeouts) / GpuHealth::kLongRun);
  }

  void on_readings(const std::vector<GpuReading>& readings) {
    const auto rank_of = [this](int pid) {
      return pid > 0 ? context_.workers.rank_of_session(getsid(pid)) : std::nullopt;
    };
    for (auto& trouble : watcher_.health.on_readings(readings, rank_of, monotonic_now())) {
      if (is_watching_) context_.report(std::move(trouble));
    }
    if (finish_timer_.is_running()) hold_.reset();
  }

  void on_xid(const XidEvent& event) {
    if (!is_watching_) return;
    if (auto trouble = watcher_.health.on_xid(event, monotonic_now())) context_.report(std::move(*trouble));
  }

  NodeContext& context_;
  Watcher& watcher_;
  std::vector<Gpu> gpus_;  // Those of the ranks that NVML can be asked about.
  Hold hold_;
  Milliseconds wait_began_ = 0;
  bool has_told_of_wait_ = false;
  bool is_watching_ = false;
  bool has_failed_rank_ = false;
  Timer memory_timer_{[this] { await_memory(); }};
  Timer poll_timer_{[this] { poll(); }};
  Timer finish_timer_{[this] { hold_.reset(); }};
};

}  // namespace

std::unique_ptr<Feature> make_gpu_watch(NodeContext& context) { return std::make_unique<GpuWatch>(context); }

}  // namespace dlrun
