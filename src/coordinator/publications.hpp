#pragma once

#include <map>
#include <string>

#include "coordinator/desk.hpp"
#include "coordinator/sightings.hpp"

namespace dlrun {

// publish and remove. The caller's own node does the work; the launcher sees to it that a name has one publisher.
class Publications {
 public:
  Publications(Desk& desk, Sightings& sightings) : desk_(desk), sightings_(sightings) {}

  // `name` is normalised.
  void begin(const Caller& caller, const std::string& name);
  void remove(const Caller& caller, const std::string& name);

  bool holds(const Caller& caller) const { return open_.contains(caller); }
  void commit(const Caller& caller);
  void abort(const Caller& caller);
  void hang_up(const Caller& caller);

 private:
  struct Publication {
    std::string name;
    std::string staged;
    bool busy = true;
    bool hung_up = false;
  };

  std::pair<int, std::string> lease_key(const Caller& caller, const std::string& name) const;
  Task<> stage(Caller caller);
  Task<> finish(Caller caller, OnPublication work);
  Task<> discard(Caller caller);
  void close(const Caller& caller);

  Desk& desk_;
  Sightings& sightings_;
  std::map<Caller, Publication> open_;
  std::map<std::pair<int, std::string>, int> publisher_of_;
};

}  // namespace dlrun
