#include "diagnosis/root_cause.hpp"

#include <algorithm>
#include <csignal>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "diagnosis/symptoms.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kSearchTimeout = 5 * kSecond;
constexpr Milliseconds kTimeToDie = 2 * kSecond;  // For a rank that has raised to exit with its own status.
constexpr Milliseconds kInspectionLimit = kSecond;
constexpr Milliseconds kStackLimit = 5 * kSecond;

bool is_frozen(const RankView& view) { return view.state == RankState::kStopped; }

// The first to time out closes its connections, and may be slower to exit than those who see that.
bool has_any_timed_out(const auto& failures, const Inspection& seen) {
  const auto timed_out = [](const auto& it) { return it.symptom.kind == Symptom::Kind::kTimeout; };
  return std::any_of(failures.begin(), failures.end(), [&](auto& entry) { return timed_out(entry.second.exited); }) ||
         std::any_of(seen.ranks.begin(), seen.ranks.end(), timed_out);
}

}  // namespace

// What it printed earlier does not explain a crash or a kill. SIGABRT is how native libraries give up.
bool RootCause::Failure::is_victim() const {
  if (exited.signal == SIGPIPE) return true;
  if (exited.spawn_error || exited.out_of_memory || (exited.signal != 0 && exited.signal != SIGABRT)) return false;
  return refused_for || exited.symptom.is_consequence();
}

void RootCause::on_exit(const Exited& exited, std::optional<int> refused_for, Milliseconds now) {
  if (exited.code == 0 && exited.signal == 0 && !exited.spawn_error) {
    if (!cause_) finished_.push_back(exited.rank);
  } else {
    // Two ranks can be refused for each other's sake. The first to have had trouble was refused last.
    const auto other = refused_for ? failures_.find(*refused_for) : failures_.end();
    if (other != failures_.end() && other->second.refused_for == exited.rank) refused_for.reset();
    const Failure& failure = failures_[exited.rank] = {exited, refused_for};
    if (cause_) return;
    if (!failure.is_victim()) return accept(exit_of(exited, plan_));
    // If a look has found an exception in it, it has survived that.
    if (const RankView* view = view_of(exited.rank); view != nullptr && exited.symptom.is_consequence())
      seen_.ranks[view - seen_.ranks.data()].symptom = exited.symptom;
    if (!first_) {
      first_ = exited.rank;
      opened_ = now;
      search_deadline_ = opened_ + kSearchTimeout;
      next_inspection_ = now;
    }
  }
  if (is_open() && std::ssize(failures_) + std::ssize(finished_) == plan_.world_size) close();
}

void RootCause::close() {
  if (is_open()) accept(best_guess());
}

std::optional<InspectionRequest> RootCause::take_request(Milliseconds now) {
  if (!is_open() || !next_inspection_ || now < *next_inspection_) return std::nullopt;
  next_inspection_.reset();
  if (has_any_timed_out(failures_, seen_)) return InspectionRequest{Inspect::Depth::kStacks, kStackLimit};
  return InspectionRequest{Inspect::Depth::kRanks, kInspectionLimit};
}

void RootCause::on_inspection(Inspection inspection, Milliseconds now) {
  if (!is_open()) return;
  const bool had_raiser = !seen_.ranks_where(has_raised).empty();
  seen_ = std::move(inspection);
  const bool has_raiser = !seen_.ranks_where(has_raised).empty();
  if (has_raiser && !had_raiser) search_deadline_ = now + kTimeToDie;
  if (!seen_.ranks_where(is_frozen).empty()) return close();

  // An exit is reported before any inspection that misses the rank, so none is under way. A silent node will turn out
  // to be lost, or answer in the end.
  const bool all_heard = seen_.silent_hosts.empty();
  const bool timed_out = failures_.at(*first_).exited.symptom.kind == Symptom::Kind::kTimeout;
  if (all_heard && !has_raiser && (timed_out || suspects().empty())) return close();
  // A node that can send but not receive goes on with its heartbeats until it gives up, so its loss takes two timeouts.
  const Milliseconds time_to_lose_node = 2 * (node_timeout_ * 5 / 4);
  if (now >= (all_heard || has_raiser ? search_deadline_ : opened_ + time_to_lose_node + kSearchTimeout))
    return close();
  next_inspection_ = now + std::clamp<Milliseconds>((now - opened_) / 2, 20, 500);
}

// The ranks that run and have shown no sign of missing another.
std::vector<int> RootCause::suspects() const {
  const std::set<int> finished(finished_.begin(), finished_.end());
  return seen_.ranks_where([&](const RankView& view) {
    return !view.symptom.is_consequence() && !failures_.contains(view.rank) && !finished.contains(view.rank);
  });
}

const RankView* RootCause::view_of(int rank) const {
  const auto found = std::ranges::lower_bound(seen_.ranks, rank, {}, &RankView::rank);
  return found == seen_.ranks.end() || found->rank != rank ? nullptr : &*found;
}

Cause RootCause::best_guess() const {
  const Failure& first = failures_.at(*first_);
  Cause fallback = exit_of(first.exited, plan_);
  const auto hang_of = [&](int rank, const std::string& what) {
    Cause cause = blame_rank(Cause::Kind::kHang, kExitHang, plan_, rank, what);
    cause.stacks = group_stacks(seen_.ranks);
    return cause;
  };
  if (const auto frozen = seen_.ranks_where(is_frozen); !frozen.empty())
    return hang_of(frozen[0], "is stopped, as by SIGSTOP, and the others gave up on it");
  if (const auto raisers = seen_.ranks_where(has_raised); !raisers.empty()) {
    const auto is_fresher = [&](int left, int right) {
      return view_of(left)->since_output < view_of(right)->since_output;
    };
    return blame_raiser(*view_of(*std::min_element(raisers.begin(), raisers.end(), is_fresher)));
  }
  if (!finished_.empty() && 2 * std::ssize(finished_) < plan_.world_size) {
    Cause cause = blame_rank(Cause::Kind::kExit, fallback.status, plan_, finished_[0],
                             "exited with status 0 while the others still needed it");
    cause.hint = "all ranks must make the same collective calls; does this one have less data, or an early return?";
    return cause;
  }
  if (!finished_.empty()) {
    std::vector<int> finished = finished_;
    std::sort(finished.begin(), finished.end());
    fallback.hint =
        format("{} had already exited with 0; all ranks must make the same collective calls", describe_ranks(finished));
    return fallback;
  }
  // The coordinator's refusal has named the other rank already.
  if (first.refused_for || first.exited.symptom.kind == Symptom::Kind::kNone) return fallback;

  const bool timed_out = has_any_timed_out(failures_, seen_);
  const auto left = suspects();
  std::vector<int> absent = left;
  std::erase_if(absent, [&](int rank) { return is_waiting_for_ranks(view_of(rank)->stack); });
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
  return cause;
}

Cause RootCause::final_cause() const {
  Cause cause = cause_.value();
  const auto own = cause.rank ? failures_.find(*cause.rank) : failures_.end();
  const RankView* view = cause.rank ? view_of(*cause.rank) : nullptr;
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
  if (!raised || !cause.hint.empty()) return cause;

  const auto leads_another_node = [&](int rank) {
    const NodePlan& node = plan_.node_of(rank);
    return rank == node.first_rank && node.workers > 1 && rank != 0 && rank != writer_rank_;
  };
  if (leads_another_node(*cause.rank) && std::all_of(cause.alike.begin(), cause.alike.end(), leads_another_node))
    cause.hint = "it is the first rank of a node but not the writer; is LOCAL_RANK == 0 used where RANK == 0 is meant?";
  return cause;
}

}  // namespace dlrun
