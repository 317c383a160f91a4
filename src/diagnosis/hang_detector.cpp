#include "diagnosis/hang_detector.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kInspectionLimit = 5 * kSecond;
constexpr Milliseconds kStackLimit = 20 * kSecond;
constexpr Milliseconds kLongestSecondLook = 5 * kSecond;
constexpr Milliseconds kPauseForRank = 2;  // Between looks, since each rank adds to the head's work.

// A timer that is this late shows that dlrun was suspended, and the ranks with it.
constexpr Milliseconds kSuspension = 5 * kSecond;

std::vector<int> in_state(const Inspection& inspection, RankState state) {
  return inspection.ranks_where([&](const RankView& view) { return view.state == state; });
}

// A script that still runs has caught the exception that it printed, perhaps long ago.
bool has_died_of_exception(const RankView& view) {
  return has_raised(view) && (view.symptom.is_raised || !is_in_script(view.stack));
}

std::vector<int> waiting_in_store(const Inspection& inspection) {
  std::set<int> ranks;
  for (const auto& wait : inspection.store_waits) ranks.insert(wait.rank);
  return {ranks.begin(), ranks.end()};
}

std::vector<int> others_than(const Inspection& inspection, const std::vector<int>& ranks) {
  return inspection.ranks_where(
      [&](const RankView& view) { return !std::binary_search(ranks.begin(), ranks.end(), view.rank); });
}

bool spins(const RankView& view) { return view.gpu_spins; }

// For a rank that stands still. A wait that its record shows is CollectiveWatch's to explain.
bool seems_to_wait(const Inspection& inspection, const RankView& view) {
  if (is_waiting_for_ranks(view.stack) && is_in_send_or_recv(view.stack)) return true;
  const CollectiveRecord* record = inspection.record_of(view.rank);
  if (record != nullptr && !std::ranges::all_of(record->calls, &CollectiveCall::is_done)) return false;
  // The wait() of an irecv has no frame of its own.
  const bool is_in_native_wait =
      record != nullptr && record->main_thread == ThreadState::kOnFutex && !is_in_pythons_library(view.stack);
  return view.gpu_spins || is_waiting_for_ranks(view.stack) || is_in_native_wait;
}

std::string describe_store(const Inspection& inspection) {
  const auto waiting = waiting_in_store(inspection);
  std::string text =
      format("{} in PyTorch's store for {}", with_verb(waiting, "waits", "wait"), quote(inspection.store_waits[0].key));
  const auto strangers = others_than(inspection, inspection.store_visitors);
  const auto absent = others_than(inspection, waiting);
  if (!strangers.empty()) return format("{}; {} never connected to it", text, describe_ranks(strangers));
  return absent.empty() ? text : format("{}; {} not come there", text, with_verb(absent, "has", "have"));
}

}  // namespace

HangDetector::HangDetector(const Plan& plan, const Timeouts& timeouts, Milliseconds now)
    : plan_(plan),
      timeouts_(timeouts),
      last_progress_(now),
      request_{.depth = Inspect::Depth::kWaits, .limit = kInspectionLimit},
      looked_(now) {
  plan_look(false, now);
}

std::optional<Inspect> HangDetector::take_request(std::optional<Milliseconds> last_collective, Milliseconds now) {
  if (!next_inspection_ || now < *next_inspection_) return std::nullopt;
  if (now > *next_inspection_ + kSuspension) last_progress_ = now;
  next_inspection_.reset();
  const bool is_moving = last_collective && now - *last_collective < 2 * kCountInterval;
  if (is_moving && timeouts_.hang == 0 && !request_.with_collectives && now - looked_ < timeouts_.stall_warning) {
    last_progress_ = std::max(last_progress_, *last_collective);
    plan_look(false, now);
    return std::nullopt;
  }
  Inspect request = is_overdue_ ? Inspect{.depth = Inspect::Depth::kStacks, .limit = kStackLimit} : request_;
  request.counts_output = !last_collective;
  return request;
}

std::optional<std::string> HangDetector::on_inspection(Inspection inspection, const CallState& calls,
                                                       Milliseconds now) {
  for (const auto& view : inspection.ranks)
    last_progress_ = std::max(last_progress_, now - (is_being_debugged(view) ? 0 : view.since_progress));
  last_progress_ = std::max(last_progress_, calls.last_collective.value_or(0));
  const Milliseconds quiet = now - last_progress_;
  since_previous_ = now - std::exchange(looked_, now);

  // A silent node may be making progress. If it is not, it will be lost.
  const bool was_overdue = std::exchange(is_overdue_, timeouts_.hang > 0 && quiet >= timeouts_.hang);
  if (is_overdue_ && was_overdue && inspection.silent_hosts.empty()) {
    hang_ = explain_hang(inspection, calls);
    return std::nullopt;
  }
  const Stall stall = timeouts_.stall_warning > 0 ? check_stall(inspection, calls, quiet) : Stall();
  time_stall(inspection, stall.warning.has_value(), now);
  const bool wants_stacks = stall.must_confirm || stall.is_unexplained;
  plan_look(is_overdue_ || stall.must_confirm || (wants_stacks && !request_.with_collectives), now);
  request_.depth = wants_stacks ? Inspect::Depth::kStacks : Inspect::Depth::kWaits;
  request_.with_collectives = wants_stacks;
  request_.may_use_tools = stall.must_confirm && std::ranges::any_of(inspection.ranks, spins);
  previous_ = std::move(inspection);
  return stall.warning;
}

// Either end is known only to lie between two looks, unless progress shows it.
void HangDetector::time_stall(const Inspection& inspection, bool warns, Milliseconds now) {
  const bool all_work =
      std::ranges::none_of(inspection.ranks, [&](const RankView& view) { return is_idle(view) || view.gpu_spins; });
  const Milliseconds between = now - since_previous_ / 2;
  if (stalled_since_ && (last_progress_ > now - since_previous_ || all_work)) {
    stall_ = {*stalled_since_, last_progress_ > now - since_previous_ ? std::min(last_progress_, between) : between};
    stalled_since_.reset();
  }
  if (all_work) last_work_ = between;
  if (warns && !stalled_since_ && !all_work && last_progress_ <= now - since_previous_)
    stalled_since_ = std::max(last_progress_, last_work_);
}

void HangDetector::plan_look(bool is_soon, Milliseconds now) {
  const Milliseconds quiet = now - last_progress_;
  const Milliseconds patience = timeouts_.stall_warning > 0 ? time_to_explain(timeouts_) : 0;
  if (patience > 0)
    next_inspection_ = now + std::max((patience + 1) / 2, std::min(kPauseForRank * plan_.world_size, kMinute));
  for (const Milliseconds limit : {patience, timeouts_.stall_warning, timeouts_.hang}) {
    if (limit == 0 || (quiet >= limit && !is_soon)) continue;
    const Milliseconds second_look = std::clamp<Milliseconds>(limit / 4, 1, kLongestSecondLook);
    next_inspection_ = sooner(next_inspection_, now + (is_soon ? second_look : std::max(limit - quiet, second_look)));
  }
}

HangDetector::Stall HangDetector::check_stall(const Inspection& inspection, const CallState& calls,
                                              Milliseconds quiet) {
  const bool is_quiet = quiet >= timeouts_.stall_warning;
  const bool is_still = stands_still(inspection);
  has_warned_ &= is_quiet || is_still;
  auto facts = describe(inspection, calls, quiet);
  const bool is_confirmed = facts == std::exchange(previous_facts_, facts);
  if (has_warned_ || calls.is_wait_explained || told_.contains(facts)) return {};
  if (facts.empty()) return {.is_unexplained = is_still};
  if (!is_confirmed) return {.must_confirm = true};
  has_warned_ = true;
  told_.insert(facts);
  if (const auto groups = group_stacks(inspection.ranks); !groups.empty()) facts.push_back(summarise_stacks(groups));
  const std::string heading =
      is_quiet ? format("no rank has shown progress for {}", describe_duration(timeouts_.stall_warning))
               : "the job may stall";
  return {format("{}:\n  {}\nhint: dlrun-ctl stacks shows where the ranks are{}", heading, join(facts, "\n  "),
                 timeouts_.hang > 0 ? "" : ", and --hang-timeout would end such a wait")};
}

// Empty for a job that is merely quiet.
std::vector<std::string> HangDetector::describe(const Inspection& inspection, const CallState& calls,
                                                Milliseconds quiet) const {
  std::vector<std::string> facts;
  if (const auto stopped = in_state(inspection, RankState::kStopped); !stopped.empty())
    facts.push_back(with_verb(stopped, "is", "are") + " stopped, as by SIGSTOP");
  if (const auto stuck = stuck_in_kernel(inspection); !stuck.empty())
    facts.push_back(with_verb(stuck, "is", "are") + " in uninterruptible sleep, as on a stalled file system or driver");

  // Output is no progress if no rank is left to end the others' wait: a thread may print.
  const auto waiting = inspection.ranks_where([&](const RankView& view) { return seems_to_wait(inspection, view); });
  const bool is_stuck =
      !waiting.empty() && stands_still(inspection) &&
      (waiting.size() == inspection.ranks.size() || !facts.empty() || quiet >= time_to_explain(timeouts_));
  if (!is_stuck && quiet < timeouts_.stall_warning) return facts;

  const std::size_t states = facts.size();
  if (!inspection.store_waits.empty()) facts.push_back(describe_store(inspection));
  for (const auto& wait : calls.waits) {
    if (wait.ranks.empty() || wait.missing.empty()) continue;
    facts.push_back(
        format("{} in {} for {}", with_verb(wait.ranks, "waits", "wait"), wait.what, describe_ranks(wait.missing)));
  }
  if (!calls.busy_hosts.empty()) facts.push_back("dlrun waits for the file system on " + calls.busy_hosts);
  if (is_stuck && facts.size() == states && calls.collective_wait.empty()) {
    const bool is_on_gpu = inspection.view_of(waiting[0])->gpu_spins;
    facts.push_back(format("{} to wait for other ranks{}", with_verb(waiting, "seems", "seem"),
                           is_on_gpu ? ", with a GPU that is busy but touches no memory" : ""));
  }
  // A few ranks often outlast the rest, to save or to evaluate. A few that leave first are seldom meant to.
  const std::vector<int>& exited = calls.exited_ranks;
  if (!exited.empty() && (!facts.empty() || 2 * std::ssize(exited) < plan_.world_size))
    facts.push_back(with_verb(exited, "has", "have") + " already exited");
  return facts;
}

// Since the previous look. Libraries' own threads use a little of the processor all the time.
bool HangDetector::is_idle(const RankView& view) const {
  const RankView* before = previous_.view_of(view.rank);
  return before != nullptr && view.cpu - before->cpu < 100 + since_previous_ / 50;
}

// Whether no rank has done any work since the previous look. CUDA spins on the processor while it waits for the GPU.
bool HangDetector::stands_still(const Inspection& inspection) const {
  const auto is_still = [&](const RankView& view) {
    if (is_being_debugged(view) || view.since_progress == 0) return false;  // Or the user has suspended it.
    const RankView* before = previous_.view_of(view.rank);
    return is_idle(view) || (view.gpu_spins && before != nullptr && before->gpu_spins);
  };
  return plan_.world_size > 1 && inspection.silent_hosts.empty() && std::ranges::all_of(inspection.ranks, is_still);
}

// Ranks that read data are often in that state, but use the processor in between.
std::vector<int> HangDetector::stuck_in_kernel(const Inspection& inspection) const {
  return inspection.ranks_where([&](const RankView& view) {
    return view.state == RankState::kUninterruptible && is_idle(view) &&
           previous_.view_of(view.rank)->state == view.state;
  });
}

Cause HangDetector::explain_hang(const Inspection& inspection, const CallState& calls) const {
  const int size = plan_.world_size;
  auto groups = group_stacks(inspection.ranks);
  const auto minority = [&](const std::vector<int>& ranks) {
    return 2 * std::ssize(ranks) <= size ? ranks : std::vector<int>();
  };
  const auto& waits = calls.waits;
  const StackGroup* odd = odd_group(groups);
  const std::vector<int> in_store = waiting_in_store(inspection);
  const std::vector<std::pair<std::vector<int>, const char*>> leads{
      {in_state(inspection, RankState::kStopped), "is stopped"},
      {inspection.ranks_where(has_died_of_exception), "has raised an exception and not exited"},
      {calls.awaited_rank ? std::vector{*calls.awaited_rank} : std::vector<int>(),
       "has not come to where the others wait"},
      {minority(stuck_in_kernel(inspection)), "is stuck in the kernel"},
      {minority(waits.empty() ? std::vector<int>() : waits[0].missing), "has not come to where the others wait"},
      {odd != nullptr ? odd->ranks : std::vector<int>(), "is not where the others are"},
      {minority(in_store.empty() ? in_store : others_than(inspection, in_store)),
       "has not come to where the others wait"},
      {minority(waits.empty() ? in_store : waits[0].ranks), "waits where the others do not come"},
      {minority(inspection.ranks_where(has_raised)), "has printed an exception"},
      {minority(calls.exited_ranks), "has exited before the others"}};

  const std::string silence = format("no rank has shown progress for {}", describe_duration(timeouts_.hang));
  Cause cause{.kind = Cause::Kind::kHang, .status = kExitHang, .summary = silence};
  const auto lead = std::find_if(leads.begin(), leads.end(), [](const auto& it) { return !it.first.empty(); });
  if (lead != leads.end()) {
    cause =
        blame_rank(Cause::Kind::kHang, kExitHang, plan_, lead->first[0], format("{}, and {}", lead->second, silence));
  } else {
    cause.hint = "if the job is only slow, raise --hang-timeout, or have it " +
                 std::string(calls.last_collective ? "" : "print or ") + "call job.heartbeat() more often";
  }
  cause.lines = describe(inspection, calls, std::max(timeouts_.hang, timeouts_.stall_warning));
  cause.lines.insert(cause.lines.end(), calls.collective_wait.begin(), calls.collective_wait.end());
  for (const auto& view : inspection.ranks) {
    if (view.rank == cause.rank && has_raised(view))
      cause.lines.insert(cause.lines.end(), view.symptom.lines.begin(), view.symptom.lines.end());
  }
  if (groups.empty() && !inspection.ranks.empty() && !inspection.ranks[0].stack_problem.empty())
    cause.lines.push_back("no stacks: " + printable(inspection.ranks[0].stack_problem));
  cause.stacks = std::move(groups);
  return cause;
}

}  // namespace dlrun
