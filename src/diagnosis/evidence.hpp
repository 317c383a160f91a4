// What the diagnoses are told about a running job.
#pragma once

#include <algorithm>
#include <functional>

#include "protocol/messages.hpp"

namespace dlrun {

inline bool has_raised(const RankView& view) { return view.symptom.kind == Symptom::Kind::kException; }

// How long ranks must have been seen to wait before the user is told.
inline Milliseconds time_to_explain(const Timeouts& timeouts) {
  constexpr Milliseconds kLongest = 20 * kSecond;
  return timeouts.stall_warning > 0 ? std::min(timeouts.stall_warning, kLongest) : kLongest;
}

// In a list that is ascending by rank. Null if it is not there.
template <typename Item>
const Item* find_rank(const std::vector<Item>& items, int rank) {
  const auto found = std::ranges::lower_bound(items, rank, {}, &Item::rank);
  return found == items.end() || found->rank != rank ? nullptr : &*found;
}

// A wait that the user was told of, and that is over.
struct Standstill {
  Milliseconds begin = 0;
  Milliseconds end = 0;
};

// All the nodes' answers to one Inspect.
struct Inspection {
  std::vector<RankView> ranks;  // Ascending, like the next three.
  std::vector<StoreWait> store_waits;
  std::vector<int> store_visitors;
  std::vector<std::string> silent_hosts;
  std::vector<CollectiveRecord> collectives;

  // Null if it does not run, or its node has not answered.
  const RankView* view_of(int rank) const { return find_rank(ranks, rank); }
  const CollectiveRecord* record_of(int rank) const { return find_rank(collectives, rank); }

  std::vector<int> ranks_where(const std::function<bool(const RankView&)>& test) const {
    std::vector<int> found;
    for (const auto& view : ranks) {
      if (test(view)) found.push_back(view.rank);
    }
    return found;
  }
};

// What the head knows without asking the nodes.
struct CallState {
  // Ranks that wait for others in a call of dlrun's API.
  struct Wait {
    std::string what;  // Reads after "wait in".
    std::vector<int> ranks;
    std::vector<int> missing;
  };

  std::vector<Wait> waits;
  std::string busy_hosts;  // Where dlrun waits for the file system.
  std::vector<int> exited_ranks;
  std::optional<Milliseconds> last_collective;  // When any rank's count last moved. Absent where there are no counts.
  std::optional<int> awaited_rank;              // In a collective that has long stood still.
  std::vector<std::string> collective_wait;     // That wait, in words.
  bool is_wait_explained = false;               // The user has been told of it, or knows its kind.
};

}  // namespace dlrun
