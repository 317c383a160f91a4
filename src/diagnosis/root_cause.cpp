#include "diagnosis/root_cause.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "diagnosis/collective_causes.hpp"
#include "diagnosis/hints.hpp"
#include "diagnosis/symptoms.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kSearchTimeout = 5 * kSecond;
constexpr Milliseconds kTimeToDie = 2 * kSecond;  // For a rank that has raised to exit with its own status.
constexpr Milliseconds kInspectionLimit = kSecond;
constexpr Milliseconds kQuickLookLimit = 200;  // It delays a restart.
constexpr Milliseconds kStackLimit = 5 * kSecond;

bool is_frozen(const RankView& view) { return view.state == RankState::kStopped; }

Cause blame_frozen(int rank, const Plan& plan) {
  return blame_rank(Cause::Kind::kHang, kExitHang, plan, rank,
                    "is stopped, as by SIGSTOP, and the others gave up on it");
}

// A value that was never set, or a file that another rank was to make or has taken away.
bool lacks_what_rank_0_has(const std::vector<std::string>& exception) {
  const std::string text = join(exception, "\n");
  return std::ranges::any_of(
      std::array{"NoneType", "NameError", "UnboundLocalError", "FileNotFoundError", "FileExistsError"},
      [&](const char* sign) { return text.find(sign) != std::string::npos; });
}

// A call that has failed counts as finished, so the moment of the failure must fit: its error has ended the rank.
bool has_waited_out(const CollectiveRecord& record) {
  constexpr Milliseconds kTimeToFail = 5 * kSecond;
  const bool is_open = std::ranges::any_of(record.calls, [](const CollectiveCall& call) { return !call.is_done; });
  return record.timeout > 0 && record.age >= record.timeout && (is_open || record.age < record.timeout + kTimeToFail);
}

bool may_have_given_up(const Exited& exited) {
  return !exited.spawn_error && !exited.out_of_memory && (exited.signal == 0 || exited.signal == SIGABRT);
}

// The one look that follows a rank's own failure.
Inspect look_after(const Exited& exited) {
  if (exited.signal != SIGABRT) return {.limit = kQuickLookLimit};
  return {.limit = complains_of_size(exited.symptom) ? kStackLimit : kInspectionLimit, .with_collectives = true};
}

}  // namespace

// What it printed earlier does not explain a crash or a kill. SIGABRT is how native libraries give up.
bool RootCause::Failure::is_victim() const {
  if (exited.signal == SIGPIPE) return true;
  return may_have_given_up(exited) && (refused_for || has_timed_out || exited.symptom.is_consequence());
}

void RootCause::on_last_record(CollectiveRecord record) {
  if (!cause_ && record.is_sound(plan_.world_size)) last_records_[record.rank] = std::move(record);
}

void RootCause::on_exit(const Exited& exited, std::optional<int> refused_for, Milliseconds now) {
  if (exited.code == 0 && exited.signal == 0 && !exited.spawn_error) {
    if (!cause_) finished_.push_back(exited.rank);
  } else {
    // Two ranks can be refused for each other's sake. The first to have had trouble was refused last.
    const auto other = refused_for ? failures_.find(*refused_for) : failures_.end();
    if (other != failures_.end() && other->second.refused_for == exited.rank) refused_for.reset();
    const bool has_timed_out = exited.symptom.kind == Symptom::Kind::kTimeout ||
                               (last_records_.contains(exited.rank) && has_waited_out(last_records_.at(exited.rank)));
    const Failure& failure = failures_[exited.rank] = {exited, refused_for, has_timed_out, cause_.has_value()};
    if (cause_) return;
    // If a look has found an exception in it, it has survived that.
    if (const RankView* view = seen_.view_of(exited.rank); view != nullptr && exited.symptom.is_consequence())
      seen_.ranks[view - seen_.ranks.data()].symptom = exited.symptom;
    if (!first_ || (!failure.is_victim() && failures_.at(*first_).is_victim())) {
      if (!may_have_given_up(exited) && !failure.is_victim()) return accept(exit_of(exited, plan_));
      first_ = exited.rank;
      next_inspection_ = opened_ = now;
      search_deadline_ = opened_ + kSearchTimeout;
    }
  }
  if (std::ssize(failures_) + std::ssize(finished_) == plan_.world_size) close();
}

void RootCause::accept(Cause cause) { cause_ = has_own_failure() ? check_own_failure() : std::move(cause); }

void RootCause::close() {
  if (is_open()) accept(best_guess());
}

std::optional<Inspect> RootCause::take_request(Milliseconds now) {
  if (!is_open() || !next_inspection_ || now < *next_inspection_) return std::nullopt;
  next_inspection_.reset();
  if (has_own_failure()) return look_after(failures_.at(*first_).exited);
  has_asked_for_records_ = has_any_timed_out();
  if (has_asked_for_records_)
    return Inspect{.depth = Inspect::Depth::kStacks, .limit = kStackLimit, .with_collectives = true};
  return Inspect{.limit = kInspectionLimit};
}

void RootCause::on_inspection(Inspection inspection, Milliseconds now) {
  if (!is_open()) return;
  if (seen_.ranks_where(has_raised).empty() && !inspection.ranks_where(has_raised).empty())
    search_deadline_ = now + kTimeToDie;
  seen_ = std::move(inspection);
  if (next_inspection_) return;  // A failure since this look began has asked for another.
  if (is_search_over(now)) return close();
  next_inspection_ = now + std::clamp<Milliseconds>((now - opened_) / 2, 20, 500);
}

bool RootCause::is_search_over(Milliseconds now) const {
  if (has_own_failure() || !seen_.ranks_where(is_frozen).empty()) return true;
  if (has_any_timed_out() && !has_asked_for_records_) return false;
  // An exit is reported before any inspection that misses the rank, so none is under way. A silent node will turn out
  // to be lost, or answer in the end.
  const bool all_heard = seen_.silent_hosts.empty();
  const bool has_raiser = !seen_.ranks_where(has_raised).empty();
  if (all_heard && !has_raiser && (failures_.at(*first_).has_timed_out || suspects().empty())) return true;
  // A node that can send but not receive goes on with its heartbeats until it gives up, so its loss takes two timeouts.
  const Milliseconds time_to_lose_node = 2 * (node_timeout_ * 5 / 4);
  return now >= (all_heard || has_raiser ? search_deadline_ : opened_ + time_to_lose_node + kSearchTimeout);
}

// The ranks that run and have shown no sign of missing another.
std::vector<int> RootCause::suspects() const {
  const std::set<int> exited = exited_ranks();
  return seen_.ranks_where(
      [&](const RankView& view) { return !view.symptom.is_consequence() && !exited.contains(view.rank); });
}

// The first to time out closes its connections, and may be slower to exit than those who see that.
bool RootCause::has_any_timed_out() const {
  return std::ranges::any_of(failures_, [](const auto& entry) { return entry.second.has_timed_out; }) ||
         std::ranges::any_of(seen_.ranks,
                             [](const RankView& view) { return view.symptom.kind == Symptom::Kind::kTimeout; });
}

WaitGraph RootCause::graph_of(std::set<int> exited, const WaitGraph::RankTest& has_given_up) const {
  std::vector<CollectiveRecord> all;
  for (const auto& [rank, record] : last_records_) all.push_back(record);
  std::ranges::copy_if(seen_.collectives, std::back_inserter(all),
                       [&](const CollectiveRecord& record) { return !last_records_.contains(record.rank); });
  std::ranges::sort(all, {}, &CollectiveRecord::rank);
  return {std::move(all), std::move(exited), has_given_up};
}

std::set<int> RootCause::exited_ranks() const {
  std::set<int> exited(finished_.begin(), finished_.end());
  for (const auto& [rank, failure] : failures_) exited.insert(rank);
  return exited;
}

Cause RootCause::check_own_failure() const {
  const Exited& exited = failures_.at(*first_).exited;
  Cause own = exit_of(exited, plan_);
  std::optional<Cause> other;
  if (const auto frozen = seen_.ranks_where(is_frozen); !frozen.empty()) {
    other = blame_frozen(frozen[0], plan_);
  } else if (exited.signal == SIGABRT) {
    const WaitGraph graph = graph_of(exited_ranks(), [](int) { return true; });
    other = find_mismatch(graph, plan_);
    if (!other && complains_of_size(exited.symptom)) other = blame_size_abort(graph, exited.rank, plan_);
  }
  if (!other) return own;
  other->lines.push_back(own.summary + (own.lines.empty() ? "" : ":"));
  for (const auto& line : own.lines) other->lines.push_back("  " + line);
  return *other;
}

std::optional<Cause> RootCause::blame_by_counts() const {
  const auto has_given_up = [&](int rank) {
    const RankView* view = seen_.view_of(rank);
    return failures_.contains(rank) || (view != nullptr && view->symptom.is_consequence());
  };
  const WaitGraph graph = graph_of(exited_ranks(), has_given_up);
  // When a connection breaks, ranks that are yet to come may be merely slower.
  if (auto mismatch = find_mismatch(graph, plan_); mismatch || !has_any_timed_out()) return mismatch;
  const auto any_rank = [](int) { return true; };
  const auto wait = find_wait(graph, any_rank, seen_);
  if (!wait) return std::nullopt;
  const auto absent = std::ranges::find_if(wait->absent, std::not_fn(has_given_up));
  if (absent == wait->absent.end()) return wait->absent.empty() ? find_deadlock(graph, any_rank, plan_) : std::nullopt;
  Cause cause =
      blame_rank(Cause::Kind::kHang, kExitHang, plan_, *absent, "did not come to where the others waited for it");
  cause.lines = wait->lines;
  cause.collective = wait->collective;
  return cause;
}

Cause RootCause::blame_early_exit(Cause victim) const {
  const WaitGraph graph =
      graph_of({finished_.begin(), finished_.end()}, [&](int rank) { return failures_.contains(rank); });
  const auto by_counts = find_leaver(graph, plan_);
  std::vector<int> finished = finished_;
  std::sort(finished.begin(), finished.end());
  if (by_counts && !std::ranges::binary_search(finished, by_counts->rank)) {
    Cause cause = *by_counts;
    cause.kind = victim.kind;
    cause.status = victim.status;
    cause.signal = victim.signal;
    return cause;
  }
  // Of two halves, the one that has left is at fault if the other is known to have been in a collective.
  if (2 * std::ssize(finished) - (by_counts ? 1 : 0) >= plan_.world_size) {
    victim.hint =
        format("{} had already exited with 0; all ranks must make the same collective calls", describe_ranks(finished));
    return victim;
  }
  Cause cause = blame_rank(Cause::Kind::kExit, victim.status, plan_, finished_[0],
                           "exited with status 0 while the others still needed it");
  cause.hint = "all ranks must make the same collective calls; does this one have less data, or an early return?";
  if (by_counts) {
    cause.lines = by_counts->lines;
    cause.collective = by_counts->collective;
  }
  return cause;
}

Cause RootCause::best_guess() const {
  const Failure& first = failures_.at(*first_);
  Cause fallback = exit_of(first.exited, plan_);
  const auto with_stacks = [&](Cause cause) {
    cause.stacks = group_stacks(seen_.ranks);
    return cause;
  };
  const auto hang_of = [&](int rank, const std::string& what) {
    return with_stacks(blame_rank(Cause::Kind::kHang, kExitHang, plan_, rank, what));
  };
  if (const auto frozen = seen_.ranks_where(is_frozen); !frozen.empty())
    return with_stacks(blame_frozen(frozen[0], plan_));
  if (const auto raisers = seen_.ranks_where(has_raised); !raisers.empty()) {
    const auto is_fresher = [&](int left, int right) {
      return seen_.view_of(left)->since_output < seen_.view_of(right)->since_output;
    };
    return blame_raiser(*seen_.view_of(*std::min_element(raisers.begin(), raisers.end(), is_fresher)));
  }
  if (!finished_.empty()) return blame_early_exit(std::move(fallback));
  if (auto cause = blame_by_counts()) return with_stacks(std::move(*cause));
  // The coordinator's refusal has named the other rank already.
  if (first.refused_for || first.exited.symptom.kind == Symptom::Kind::kNone) return fallback;

  const bool timed_out = has_any_timed_out();
  const auto left = suspects();
  std::vector<int> absent = left;
  std::erase_if(absent, [&](int rank) { return is_waiting_for_ranks(seen_.view_of(rank)->stack); });
  const bool few_are_absent = timed_out && !absent.empty() && 2 * std::ssize(absent) <= plan_.world_size;

  const auto groups = group_stacks(seen_.ranks);
  const StackGroup* odd = odd_group(groups);
  // Those that have given up have no stack, so the last to wait can seem to be alone.
  if (odd != nullptr && few_are_absent && is_waiting_for_ranks(odd->stack)) odd = nullptr;
  const auto odd_rank = left.size() == 1 ? std::optional(left[0])
                        : odd != nullptr ? std::optional(odd->ranks[0])
                                         : std::nullopt;
  if (odd_rank && std::binary_search(left.begin(), left.end(), *odd_rank)) {
    return hang_of(*odd_rank, timed_out ? "did not come to where the others waited for it"
                                        : "dropped its connections to the others, and did not exit");
  }
  if (few_are_absent) {  // A whole node may hang.
    Cause cause = hang_of(absent[0], "did not come to where the others waited for it");
    if (absent.size() > 1) cause.lines = {format("nor did {}", describe_ranks({absent.begin() + 1, absent.end()}))};
    return cause;
  }
  fallback.stacks = groups;
  fallback.hint =
      "this looks like a consequence, but no other rank showed a fault of its own; check the network, and that all "
      "ranks make the same collective calls";
  return fallback;
}

Cause RootCause::blame_raiser(const RankView& view) const {
  Cause cause = blame_rank(Cause::Kind::kExit, 1, plan_, view.rank, "raised an exception, and was slow to exit");
  cause.lines = view.symptom.lines;
  cause.hint = hint_for(view.symptom, plan_);
  cause.lacks_shared_memory = lacks_shared_memory(view.symptom);
  return cause;
}

Cause RootCause::final_cause() const {
  Cause cause = cause_.value();
  // A rank that is slow to leave after a quit is first taken for one that has raised, or that the others hang on.
  for (const auto& [rank, failure] : failures_) {
    if (cause.kind != Cause::Kind::kHang && rank != cause.rank) continue;
    if (auto quit = end_by_debugger(failure.exited, failure.was_stopped, plan_)) cause = std::move(*quit);
  }
  const auto own = cause.rank ? failures_.find(*cause.rank) : failures_.end();
  const RankView* view = cause.rank ? seen_.view_of(*cause.rank) : nullptr;
  const bool raised = (view != nullptr && has_raised(*view)) ||
                      (own != failures_.end() && own->second.exited.symptom.kind == Symptom::Kind::kException);
  for (const auto& [rank, failure] : failures_) {
    if (rank == cause.rank) continue;
    const Symptom& symptom = failure.exited.symptom;
    if (failure.is_victim() || symptom.is_consequence()) {
      cause.victims.push_back(rank);
    } else if (raised && symptom.kind == Symptom::Kind::kException && symptom.lines == cause.lines) {
      cause.alike.push_back(rank);
    }
  }
  if (!raised || cause.is_final || !cause.hint.empty() || !lacks_what_rank_0_has(cause.lines)) return cause;

  const auto leads_another_node = [&](int rank) {
    const NodePlan& node = plan_.node_of(rank);
    return rank == node.first_rank && node.workers > 1 && rank != 0 && rank != writer_rank_;
  };
  if (leads_another_node(*cause.rank) && std::all_of(cause.alike.begin(), cause.alike.end(), leads_another_node))
    cause.hint = "it is the first rank of a node but not the writer; is LOCAL_RANK == 0 used where RANK == 0 is meant?";
  return cause;
}

}  // namespace dlrun
