// What RootCause and HangDetector are told about a running job, and how they ask to be told more.
#pragma once

#include <functional>

#include "protocol/messages.hpp"

namespace dlrun {

struct InspectionRequest {
  Inspect::Depth depth;
  Milliseconds limit;
};

inline bool has_raised(const RankView& view) { return view.symptom.kind == Symptom::Kind::kException; }

// All the nodes' answers to one Inspect.
struct Inspection {
  std::vector<RankView> ranks;  // Ascending, like the next two.
  std::vector<StoreWait> store_waits;
  std::vector<int> store_visitors;
  std::vector<std::string> silent_hosts;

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
};

}  // namespace dlrun
