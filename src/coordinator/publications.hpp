#pragma once

#include <map>
#include <string>

#include "coordinator/context.hpp"
#include "coordinator/visibility_tracker.hpp"

namespace dlrun {

// publish and remove. The caller's own node does the work; the coordinator sees to it that a name has one publisher.
class Publications {
 public:
  Publications(CoordinatorContext& context, VisibilityTracker& visibility)
      : context_(context), visibility_(visibility) {}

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

  std::pair<int, std::string> name_key(const Caller& caller, const std::string& name) const;
  Task<> stage(Caller caller);
  Task<> finish(Caller caller, OnPublication work);
  Task<> discard(Caller caller);
  void close(const Caller& caller);

  CoordinatorContext& context_;
  VisibilityTracker& visibility_;
  std::map<Caller, Publication> open_;
  std::map<std::pair<int, std::string>, int> publisher_of_;
};

}  // namespace dlrun
