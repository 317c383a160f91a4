#include "audit/findings.hpp"

#include <algorithm>

#include "audit/quota.hpp"

namespace dlrun {

// Ranks are numbered anew in each attempt, so of a finding that repeats the first stands.
void Findings::absorb(const Findings& later) {
  audited |= later.audited;
  directory = later.directory;
  std::set<std::string> known;
  ConflictQuota quota;
  for (const auto& conflict : conflicts) {
    known.insert(conflict.path);
    quota.admit(conflict.path);
  }
  for (const auto& conflict : later.conflicts) {
    if (known.contains(conflict.path)) continue;
    if (quota.admit(conflict.path)) {
      conflicts.push_back(conflict);
    } else {
      ++surplus_conflicts;
    }
  }
  surplus_conflicts += later.surplus_conflicts;
  forgotten += later.forgotten;
  for (const auto& found : later.clutter) {
    if (std::none_of(clutter.begin(), clutter.end(), [&](const Clutter& it) { return it.glob == found.glob; }))
      clutter.push_back(found);
  }
  unguarded_hosts = later.unguarded_hosts;
  for (const auto& [pattern, has_matched] : later.patterns) patterns[pattern] |= has_matched;
  diverted_ranks.insert(later.diverted_ranks.begin(), later.diverted_ranks.end());
  diversions.insert(diversions.end(), later.diversions.begin(), later.diversions.end());
}

std::vector<int> ranks_in(const RanksByChange& changes) {
  std::set<int> all;
  for (const auto& [change, ranks] : changes) all.insert(ranks.begin(), ranks.end());
  return {all.begin(), all.end()};
}

}  // namespace dlrun
