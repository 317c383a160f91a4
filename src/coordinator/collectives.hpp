#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/context.hpp"
#include "coordinator/visibility_tracker.hpp"

namespace dlrun {

// Barriers, broadcasts and gathers. One ends when every rank is in it at the same time, and its name is then free
// again. A rank that times out or is interrupted just leaves, and may come back.
class Collectives {
 public:
  struct Arrival {
    std::string kind;  // The request: "barrier", "broadcast" or "gather".
    std::string name;
    Timeout timeout;
    std::optional<int> root;  // Absent for a barrier.
    Fields payload;
  };

  Collectives(CoordinatorContext& context, VisibilityTracker& visibility)
      : context_(context), visibility_(visibility) {}

  void arrive(const Caller& caller, Arrival arrival);
  void hang_up(const Caller& caller);
  void on_rank_exit();
  void list_waits(std::vector<Wait>& waits) const;

 private:
  using Key = std::pair<std::string, std::string>;  // Kind and name.

  struct Collective {
    std::optional<int> root;
    Fields payload;
    std::set<int> ranks;
    std::set<int> timed_out;
    std::set<int> missing;  // Those in neither. Kept only from the first timeout on.
    Waiters waiters;
    std::map<int, std::string> parts;  // Of a gather, by rank.
  };

  static std::string describe(const Key& key);
  Refusal cannot_end(const Key& key) const;
  void time_out(const Caller& caller, Milliseconds timeout);
  std::vector<Caller> take_waiters(const Key& key);
  void deliver_parts(const Key& key);
  Task<> release_when_seen(Key key, Fields payload);

  CoordinatorContext& context_;
  VisibilityTracker& visibility_;
  std::map<Key, Collective> collectives_;
  std::map<Caller, Key> key_of_;
  std::map<Caller, std::shared_ptr<Waiters>> held_;  // All have arrived, and wait for a node to see a publication.
};

}  // namespace dlrun
