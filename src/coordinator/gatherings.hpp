#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/desk.hpp"
#include "coordinator/sightings.hpp"

namespace dlrun {

// Barriers, broadcasts and gathers. One ends when every rank is in it at the same time, and its name is then free
// again. A rank that times out or is interrupted just leaves, and may come back.
class Gatherings {
 public:
  struct Arrival {
    std::string kind;  // The request: "barrier", "broadcast" or "gather".
    std::string name;
    Desk::Timeout timeout;
    std::optional<int> root;  // Absent for a barrier.
    Fields payload;
  };

  Gatherings(Desk& desk, Sightings& sightings) : desk_(desk), sightings_(sightings) {}

  void arrive(const Caller& caller, Arrival arrival);
  void hang_up(const Caller& caller);
  void on_rank_exit();
  void list_waits(std::vector<Wait>& waits) const;

 private:
  using Key = std::pair<std::string, std::string>;  // Kind and name.

  struct Gathering {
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
  std::vector<Caller> dissolve(const Key& key);
  void deliver_parts(const Key& key);
  Task<> release_when_seen(Key key, Fields payload);

  Desk& desk_;
  Sightings& sightings_;
  std::map<Key, Gathering> gatherings_;
  std::map<Caller, Key> key_of_;
  std::map<Caller, std::shared_ptr<Waiters>> held_;  // All have arrived, and wait for a node to see a publication.
};

}  // namespace dlrun
