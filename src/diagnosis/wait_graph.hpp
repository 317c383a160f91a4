// Who waits for whom in collectives, from the ranks' records.
//
// A call may be asynchronous, so an unfinished one does not show that its rank is blocked, nor on which of several. A
// rank is therefore deadlocked only if it is seen to be blocked, and none of its unfinished calls can ever end.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "protocol/collectives.hpp"

namespace dlrun {

// A call with what its indices refer to.
struct RecordedCall {
  const CollectiveRecord* record = nullptr;
  const CollectiveCall* call = nullptr;

  int rank() const { return record->rank; }
  const CallKind& kind() const { return record->kinds[call->kind]; }
  const ProcessGroup& group() const { return record->groups[kind().group]; }
};

// Whether the two cannot be parts of one collective.
bool are_incompatible(const CallKind& left, const CallKind& right);

// A place in a group's order at which some rank's call is unfinished.
struct OpenCollective {
  std::vector<RecordedCall> waiting;  // Never empty.
  std::vector<RecordedCall> made;     // Every member's call there that is known, finished or not.
  std::vector<int> missing;           // They have not made it.
  std::vector<int> silent;            // They have no record.
  std::vector<int> behind;            // They have enqueued it after an unfinished one of another group.

  bool is_mismatch() const;
};

class WaitGraph {
 public:
  using RankTest = std::function<bool(int)>;

  // `records` are ascending. A call that fails counts as finished in a record, so `has_given_up`
  // tells whose last call is to be taken as unfinished.
  WaitGraph(std::vector<CollectiveRecord> records, std::set<int> exited, const RankTest& has_given_up = {});
  WaitGraph(const WaitGraph&) = delete;  // Its calls point into its records.
  WaitGraph& operator=(const WaitGraph&) = delete;

  const std::vector<OpenCollective>& collectives() const { return collectives_; }
  const CollectiveRecord* record_of(int rank) const;
  const std::set<int>& exited() const { return exited_; }
  const std::vector<CollectiveRecord>& records() const { return records_; }

  // Of the ranks that wait, those that can never go on.
  std::set<int> deadlocked(const RankTest& is_blocked) const;
  // The members that will never come, since they have ended or destroyed the group.
  std::vector<int> leavers(const OpenCollective& collective) const;
  // A mismatch among members that have all come.
  bool is_stuck_on_mismatch(const OpenCollective& collective) const;

 private:
  void classify_members(OpenCollective& collective) const;
  bool has_left(int rank, const ProcessGroup& group) const;

  const std::vector<CollectiveRecord> records_;
  std::set<int> exited_;
  std::map<int, std::vector<RecordedCall>> unfinished_;  // Each rank's first in each group, the oldest first.
  std::vector<OpenCollective> collectives_;
};

}  // namespace dlrun
