#pragma once

#include <map>
#include <set>

#include "recovery/calls.hpp"

namespace dlrun {

// Finds the moment at which all members of a training save before they stop. Each node holds its members at their next
// chance to save, and tells the latest at which one of them can be. The latest of all is the one.
class StopAgreement {
 public:
  explicit StopAgreement(RecoveryOutbox& outbox) : outbox_(outbox) {}

  void begin_attempt() { groups_.clear(); }

  void on_training(int agent, const Party& party) {
    groups_[party.group].size = party.size;
    groups_[party.group].agents.insert(agent);
  }

  void on_signalled(const std::string& name) {
    Group& group = groups_[name];
    if (!group.awaited.empty()) return;
    group.awaited = group.agents;
    group.held = group.tick = 0;
    for (const int agent : group.agents) outbox_.answer({agent}, {"hold", name});
  }

  void on_held(int agent, const std::string& name, std::int64_t count, std::int64_t tick) {
    Group& group = groups_[name];
    if (group.awaited.erase(agent) == 0) return;
    group.held += count;
    group.tick = std::max(group.tick, tick);
    if (!group.awaited.empty()) return;
    const std::string verdict = std::to_string(group.held == group.size ? group.tick : 0);
    for (const int each : group.agents) outbox_.answer({each}, {"stop_at", name, verdict});
  }

  // After a failure nothing can be saved, and a rank that waits in a collective would only use up --grace.
  void forbid_saves() {
    if (!groups_.empty()) outbox_.answer({kEveryAgent}, {"no_save"});
  }

 private:
  struct Group {
    int size = 0;
    std::set<int> agents;
    std::set<int> awaited;
    std::int64_t held = 0;
    std::int64_t tick = 0;
  };

  RecoveryOutbox& outbox_;
  std::map<std::string, Group> groups_;
};

}  // namespace dlrun
