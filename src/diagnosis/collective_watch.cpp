#include "diagnosis/collective_watch.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kShortestPause = kSecond;  // Counts are reported twice a second.
constexpr Milliseconds kFirstLook = 3 * kSecond;
constexpr int kMostDoublings = 2;  // Of that, in a job that often pauses: a look costs the absent rank some time.
constexpr Milliseconds kSecondLook = 3 * kSecond;
constexpr Milliseconds kLongestBetweenLooks = 15 * kSecond;
constexpr Milliseconds kLookLimit = 5 * kSecond;
constexpr int kUnusualFactor = 3;  // Times the longest pause at that place.

std::string rounded_down(Milliseconds span) {
  const Milliseconds unit = span < 2 * kMinute ? kSecond : kMinute;
  return describe_duration(std::max(unit, span / unit * unit));
}

// Whether its main thread may be waiting for a collective. Gloo sleeps meanwhile, and CUDA usually spins.
bool seems_blocked(const WaitGraph& graph, const Inspection& inspection, int rank) {
  const CollectiveRecord* record = graph.record_of(rank);
  const RankView* view = inspection.view_of(rank);
  if (record == nullptr || view == nullptr || record->since_progress < kShortestPause) return false;
  const bool is_on_gpu = std::ranges::any_of(record->calls, [&](const CollectiveCall& call) {
    return !call.is_done && RecordedCall{record, &call}.group().is_on_gpu;
  });
  if (is_on_gpu && is_waiting_for_ranks(view->stack)) return true;
  if (is_in_pythons_library(view->stack) || is_in_send_or_recv(view->stack)) return false;
  if (record->main_thread == ThreadState::kUnknown) return is_on_gpu || is_waiting_for_ranks(view->stack);
  return record->main_thread == ThreadState::kOnFutex || (is_on_gpu && record->main_thread == ThreadState::kRunning);
}

// The outermost line of the one stack that is not the other's. It stays the same throughout a save or an evaluation.
std::string parting_line(const RankView* absent, const RankView* waiting) {
  if (absent == nullptr || waiting == nullptr || absent->stack.empty()) return "";
  const auto [own, other] =
      std::mismatch(absent->stack.rbegin(), absent->stack.rend(), waiting->stack.rbegin(), waiting->stack.rend());
  return describe(own == absent->stack.rend() ? absent->stack.front() : *own);
}

std::string describe_absent(const std::vector<int>& ranks, const Plan& plan) {
  const NodePlan& node = plan.node_of(ranks.front());
  return describe_ranks(ranks) + (&node == &plan.node_of(ranks.back()) ? " on " + node.host : "");
}

}  // namespace

std::optional<Count> CollectiveWatch::take_count(Milliseconds now) {
  if (!next_count_ || now < *next_count_) return std::nullopt;
  sum_.emplace(Progress{.nodes = 0});  // A round that some node has not answered is dropped: that node will be lost.
  was_announced_ = false;
  next_count_ = now + kCountInterval;
  return Count{++round_, stragglers_.wants_fine_samples()};
}

void CollectiveWatch::on_progress(Progress progress, Milliseconds now) {
  if (progress.round == 0) {
    was_announced_ = true;
    if (!next_count_) next_count_ = now;
  }
  if (!sum_ || progress.round != round_) return;
  sum_->add(std::move(progress));
  if (sum_->ranks >= plan_.world_size) end_round(now);
}

void CollectiveWatch::end_round(Milliseconds now) {
  const Progress sum = *std::exchange(sum_, std::nullopt);
  const auto last_progress = sum.since_progress ? std::optional(now - *sum.since_progress) : std::nullopt;
  if (!last_progress && !was_announced_) next_count_.reset();
  if (last_progress) stragglers_.on_shares(sum.shares, *sum.since_progress < kCountInterval, now);
  last_progress_ = last_progress;

  if (pause_ && now - sum.longest_wait > pause_->began + kShortestPause) end_pause(now);
  if (pause_ || sum.longest_wait < kShortestPause) return;
  const Milliseconds began = now - sum.longest_wait;
  const Milliseconds delay = kFirstLook << std::min(harmless_pauses_, kMostDoublings);
  pause_ = {.began = began, .next_look = began + std::min(delay, time_to_explain(timeouts_))};
}

void CollectiveWatch::end_pause(Milliseconds now) {
  const Pause pause = *std::exchange(pause_, std::nullopt);
  if (pause.looked > 0) ++harmless_pauses_;
  for (const std::string& place : pause.places)
    known_pauses_[place] = std::max(known_pauses_[place], now - pause.began);
  // It has ended at some time since the last count.
  if (pause.is_explained) stall_ = {pause.began, std::max(pause.began, now - kCountInterval / 2)};
  if (pause.is_explained && last_progress_)
    warnings_.push_back(format("that wait ended after about {}", rounded_down(now - pause.began)));
}

std::optional<Milliseconds> CollectiveWatch::deadline() const {
  return sooner(next_count_, pause_ && !is_looking_ ? pause_->next_look : std::nullopt);
}

std::optional<Inspect> CollectiveWatch::take_request(Milliseconds now) {
  if (!pause_ || is_looking_ || !pause_->next_look || now < *pause_->next_look) return std::nullopt;
  is_looking_ = true;
  const bool will_explain =
      !pause_->is_explained && !pause_->is_known && now - pause_->began >= time_to_explain(timeouts_);
  return Inspect{
      .depth = Inspect::Depth::kStacks, .limit = kLookLimit, .with_collectives = true, .may_use_tools = will_explain};
}

void CollectiveWatch::on_inspection(Inspection inspection, const std::vector<int>& exited_ranks, Milliseconds now) {
  is_looking_ = false;
  if (!pause_) return;
  const std::optional<Inspection> earlier = std::exchange(pause_->suspicious, std::nullopt);
  const Milliseconds since_look = now - std::exchange(pause_->looked, now);
  pause_->next_look = now + std::clamp((now - pause_->began) / 2, kSecondLook, kLongestBetweenLooks);
  pause_->wait.reset();
  if (!inspection.silent_hosts.empty()) return;

  const WaitGraph graph(inspection.collectives, {exited_ranks.begin(), exited_ranks.end()});
  const auto is_blocked = [&](int rank) { return seems_blocked(graph, inspection, rank); };
  const bool is_debugged = std::ranges::any_of(inspection.ranks, is_being_debugged);
  auto deadlock = is_debugged
                      ? std::nullopt
                      : prove_deadlock(graph, inspection, earlier ? *earlier : inspection, earlier ? since_look : 0);
  if (deadlock && earlier) {
    deadlock_ = std::move(deadlock);
    deadlock_->stacks = group_stacks(inspection.ranks);
    return;
  }
  pause_->wait = find_wait(graph, is_blocked, inspection);
  if (deadlock) {
    pause_->next_look = now + kSecondLook;
    pause_->suspicious = std::move(inspection);
  } else if (pause_->wait && timeouts_.stall_warning > 0) {
    if (!is_debugged) pause_->next_look = sooner(pause_->next_look, explain(inspection, now));
    pause_->next_look = sooner(pause_->next_look, warn_of_timeout(graph, inspection, is_debugged, now));
  }
}

// Only ranks that have not moved since the `earlier` look count as blocked.
std::optional<Cause> CollectiveWatch::prove_deadlock(const WaitGraph& graph, const Inspection& inspection,
                                                     const Inspection& earlier, Milliseconds since_earlier) const {
  const auto has_same_stack = [&](int rank) {
    return earlier.view_of(rank) != nullptr && earlier.view_of(rank)->stack == inspection.view_of(rank)->stack;
  };
  const auto is_blocked = [&](int rank) {
    return seems_blocked(graph, inspection, rank) && graph.record_of(rank)->since_progress >= since_earlier &&
           has_same_stack(rank);
  };
  if (auto cause = find_deadlock(graph, is_blocked, plan_)) return cause;
  std::set<std::pair<int, std::string>> earlier_waits;
  for (const auto& [rank, key] : earlier.store_waits) earlier_waits.emplace(rank, key);
  std::set<int> in_store;
  for (const auto& [rank, key] : inspection.store_waits) {
    const RankView* view = inspection.view_of(rank);
    if (view != nullptr && is_waiting_for_ranks(view->stack) && earlier_waits.contains({rank, key}) &&
        has_same_stack(rank))
      in_store.insert(rank);
  }
  return find_deadlock_with_store(inspection, graph.exited(), in_store, is_blocked, plan_);
}

// Gives the time at which it would speak.
std::optional<Milliseconds> CollectiveWatch::explain(const Inspection& inspection, Milliseconds now) {
  const CollectiveWait& wait = *pause_->wait;
  const RankView* absent = wait.absent.empty() ? nullptr : inspection.view_of(wait.absent[0]);
  const std::string place = parting_line(absent, inspection.view_of(wait.waiting[0]));
  pause_->places.insert(place);
  if (pause_->is_explained) return std::nullopt;
  Milliseconds usual = 0;
  for (const std::string& seen : pause_->places)
    usual = std::max(usual, known_pauses_.contains(seen) ? known_pauses_.at(seen) : 0);
  const bool is_stopped = absent != nullptr && absent->state == RankState::kStopped;
  if (is_stopped) usual = 0;
  const Milliseconds due = pause_->began + std::max(time_to_explain(timeouts_), kUnusualFactor * usual);
  pause_->is_known = usual > 0 && now < due;
  if (now < due) return due;

  pause_->is_explained = true;
  const std::string waited =
      format("{} waited {}", with_verb(wait.waiting, "has", "have"), rounded_down(now - pause_->began));
  const std::string heading = wait.absent.empty() ? waited + " in a collective that every member has called"
                                                  : format("{} for {}", waited, describe_absent(wait.absent, plan_));
  const std::string_view advice = timeouts_.hang > 0 ? "" : "; --hang-timeout would end such a wait";
  const std::string_view outlook =
      is_stopped ? "the job goes on when that process gets SIGCONT" : "this may be harmless, so the job goes on";
  warnings_.push_back(format("{}:\n  {}\nhint: {}{}", heading, join(wait.lines, "\n  "), outlook, advice));
  return std::nullopt;
}

// Gives the time at which it would speak. A call keeps the timeout with which it was made, so a user in a debugger can
// only be told.
std::optional<Milliseconds> CollectiveWatch::warn_of_timeout(const WaitGraph& graph, const Inspection& inspection,
                                                             bool is_debugged, Milliseconds now) {
  const CollectiveWait& wait = *pause_->wait;
  const auto is_working = [&](int rank) {
    const RankView* view = inspection.view_of(rank);
    return view != nullptr && view->state != RankState::kStopped;
  };
  const auto time_left = [&](int rank) {
    const CollectiveRecord& record = *graph.record_of(rank);
    return record.timeout > 0 ? record.timeout - record.age : kHour;
  };
  if (pause_->has_told_of_timeout || wait.absent.empty() || !std::ranges::all_of(wait.absent, is_working))
    return std::nullopt;
  const int first = *std::ranges::min_element(wait.waiting, {}, time_left);
  const Milliseconds timeout = graph.record_of(first)->timeout;
  const Milliseconds notice = std::clamp(timeout / 4, 10 * kSecond, 2 * kMinute);
  if (timeout == 0 || time_left(first) <= 0) return std::nullopt;
  const bool is_news = is_debugged && !std::exchange(has_told_debugger_, true);
  pause_->has_told_of_timeout = time_left(first) <= notice;
  if (!pause_->has_told_of_timeout && !is_news) return now + time_left(first) - notice;

  warnings_.push_back(format(
      "PyTorch's timeout of {} will end this job in about {}, unless {} {} by then:\n  {}\nhint: if {} "
      "needs longer, give init_process_group a longer `timeout`; Transformers calls it ddp_timeout",
      describe_duration(timeout), rounded_down(time_left(first)), describe_absent(wait.absent, plan_),
      wait.absent.size() == 1 ? "comes" : "come", join(wait.lines, "\n  "), is_debugged ? "debugging" : "that work"));
  return std::nullopt;
}

void CollectiveWatch::add_to(CallState& state) const {
  state.last_collective = last_progress_;
  if (!pause_ || !pause_->wait) return;
  if (!pause_->wait->absent.empty()) state.awaited_rank = pause_->wait->absent[0];
  state.collective_wait = pause_->wait->lines;
  state.is_wait_explained = true;
}

}  // namespace dlrun
