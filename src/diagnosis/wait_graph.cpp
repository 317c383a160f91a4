#include "diagnosis/wait_graph.hpp"

#include <algorithm>
#include <tuple>

#include "diagnosis/evidence.hpp"

namespace dlrun {
namespace {

std::vector<RecordedCall> first_unfinished_calls(const CollectiveRecord& record, bool has_given_up) {
  std::vector<RecordedCall> found;
  std::set<std::pair<int, std::optional<int>>> seen;
  for (const CollectiveCall& call : record.calls) {
    const bool is_open = !call.is_done || (has_given_up && &call == &record.calls.back());
    const CallKind& kind = record.kinds[call.kind];
    if (is_open && seen.emplace(kind.group, kind.peer).second) found.push_back({&record, &call});
  }
  return found;
}

const ProcessGroup* find_group(const CollectiveRecord& record, const std::string& id) {
  const auto found = std::ranges::find(record.groups, id, &ProcessGroup::id);
  return found == record.groups.end() ? nullptr : &*found;
}

const CollectiveCall* find_call(const CollectiveRecord& record, const ProcessGroup& group, std::int64_t sequence) {
  const auto found = std::find_if(record.calls.rbegin(), record.calls.rend(), [&](const CollectiveCall& call) {
    return call.sequence == sequence && &record.groups[record.kinds[call.kind].group] == &group;
  });
  return found == record.calls.rend() ? nullptr : &*found;
}

}  // namespace

bool are_incompatible(const CallKind& left, const CallKind& right) {
  return left.name != right.name || left.bytes != right.bytes;
}

bool OpenCollective::is_mismatch() const {
  return std::ranges::any_of(made, [&](const RecordedCall& it) { return are_incompatible(it.kind(), made[0].kind()); });
}

WaitGraph::WaitGraph(std::vector<CollectiveRecord> records, std::set<int> exited, const RankTest& has_given_up)
    : records_(std::move(records)), exited_(std::move(exited)) {
  std::map<std::tuple<std::string, std::int64_t, std::optional<int>>, OpenCollective> by_place;
  for (const CollectiveRecord& record : records_) {
    const bool gave_up = has_given_up && has_given_up(record.rank);
    if (record.has_left && !gave_up) continue;
    auto calls = first_unfinished_calls(record, gave_up);
    for (const RecordedCall& call : calls)
      by_place[{call.group().id, call.call->sequence, call.kind().peer}].waiting.push_back(call);
    if (!calls.empty()) unfinished_[record.rank] = std::move(calls);
  }
  for (auto& [place, collective] : by_place) {
    classify_members(collective);
    collectives_.push_back(std::move(collective));
  }
}

const CollectiveRecord* WaitGraph::record_of(int rank) const { return find_rank(records_, rank); }

void WaitGraph::classify_members(OpenCollective& collective) const {
  static const std::vector<RecordedCall> kNone;
  const RecordedCall& first = collective.waiting[0];
  const ProcessGroup& group = first.group();
  const std::int64_t sequence = first.call->sequence;
  const auto is_here = [&](const RecordedCall& call) { return call.group().id == group.id; };
  for (const int member : first.kind().peer ? std::vector{*first.kind().peer} : ranks_in(group.members)) {
    const CollectiveRecord* record = record_of(member);
    if (record == nullptr || (record->has_left && record->calls.empty())) {
      collective.silent.push_back(member);
      continue;
    }
    const auto& open = unfinished_.contains(member) ? unfinished_.at(member) : kNone;
    const ProcessGroup* own = find_group(*record, group.id);
    if (own == nullptr || (sequence == 0 ? std::ranges::none_of(open, is_here) : own->count < sequence)) {
      collective.missing.push_back(member);
      continue;
    }
    if (sequence == 0) continue;
    if (const CollectiveCall* call = find_call(*record, *own, sequence)) collective.made.push_back({record, call});
    const auto is_ordered = [](const RecordedCall& call) { return call.call->sequence > 0 && call.group().is_on_gpu; };
    if (group.is_on_gpu && std::any_of(open.begin(), std::ranges::find_if(open, is_here), is_ordered) &&
        std::ranges::any_of(open, is_here))
      collective.behind.push_back(member);
  }
  if (sequence == 0) collective.made = {first};
}

bool WaitGraph::has_left(int rank, const ProcessGroup& group) const {
  const CollectiveRecord* record = record_of(rank);
  return exited_.contains(rank) || (record != nullptr && (record->has_left || record->generation > group.generation));
}

std::vector<int> WaitGraph::leavers(const OpenCollective& collective) const {
  const RecordedCall& first = collective.waiting[0];
  const auto is_gone = [&](int rank) { return has_left(rank, first.group()) && !unfinished_.contains(rank); };
  // One whose calls are unknown may have done its part, if another member is the reason for the wait.
  const bool all_gone =
      std::ranges::all_of(collective.missing, is_gone) && std::ranges::all_of(collective.silent, is_gone);
  const bool is_certain = first.call->sequence > 0 || first.kind().peer;
  std::vector<int> gone;
  if (all_gone || is_certain) std::ranges::copy_if(collective.missing, std::back_inserter(gone), is_gone);
  if (all_gone) gone.insert(gone.end(), collective.silent.begin(), collective.silent.end());
  std::ranges::sort(gone);
  return gone;
}

// NCCL gives some calls with different names the same meaning, so a member that is yet to come may still end it.
bool WaitGraph::is_stuck_on_mismatch(const OpenCollective& collective) const {
  const auto is_gone = [&](int rank) { return has_left(rank, collective.waiting[0].group()); };
  return collective.missing.empty() && std::ranges::all_of(collective.silent, is_gone) && collective.is_mismatch();
}

std::set<int> WaitGraph::deadlocked(const RankTest& is_blocked) const {
  std::set<int> stuck;
  for (const auto& [rank, calls] : unfinished_) {
    if (is_blocked(rank)) stuck.insert(rank);
  }
  std::vector<const OpenCollective*> doomed;
  for (const OpenCollective& collective : collectives_) {
    if (!is_stuck_on_mismatch(collective) && leavers(collective).empty()) doomed.push_back(&collective);
  }
  const auto may_end = [&](const OpenCollective* collective) {
    const RecordedCall& first = collective->waiting[0];
    // A call from another thread may come although that rank's main thread is blocked.
    const auto never_comes = [&](int rank) {
      const ProcessGroup* own = stuck.contains(rank) ? find_group(*record_of(rank), first.group().id) : nullptr;
      return stuck.contains(rank) && (own == nullptr || !own->is_threaded);
    };
    if (first.group().is_threaded || (first.call->sequence == 0 && !first.kind().peer)) return true;
    return std::ranges::none_of(collective->missing, never_comes) &&
           std::ranges::none_of(collective->behind, never_comes);
  };
  for (auto free = std::ranges::find_if(doomed, may_end); free != doomed.end();
       free = std::ranges::find_if(doomed, may_end)) {
    const auto rest = std::partition(free, doomed.end(), std::not_fn(may_end));
    for (auto next = rest; next != doomed.end(); ++next) {
      for (const RecordedCall& call : (*next)->waiting) stuck.erase(call.rank());
    }
    doomed.erase(rest, doomed.end());
  }
  return stuck;
}

}  // namespace dlrun
