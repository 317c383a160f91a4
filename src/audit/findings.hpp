// What --audit-writes and --writer-only have found. docs/guards.md describes it.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "job/writes.hpp"

namespace dlrun {

using RanksByChange = std::map<FileChange, std::set<int>>;

struct Conflict {
  std::string path;
  int attempt = 0;  // The first that had it.
  RanksByChange changes;
  std::string new_path;  // Of its latest renaming, if any.
  std::vector<std::string> hosts;
  bool among_node_leaders = false;  // And their nodes have other ranks.
};

// Event files or time-stamped folders that differ from rank to rank.
struct Clutter {
  std::string glob;
  std::map<int, std::string> first_by_rank;
};

// Similar files in the private folders.
struct FileGroup {
  std::string path;  // Folded.
  std::set<int> ranks;
  std::int64_t files = 0;
  std::int64_t bytes = 0;
};

// What one attempt has left in its private folders.
struct Diversion {
  int attempt = 0;
  std::string folder;
  std::set<int> ranks;
  std::int64_t files = 0;
  std::int64_t bytes = 0;
  std::vector<FileGroup> groups;
  std::vector<PrivateFile> unique_files;  // The writer has no counterpart of these.
  bool is_complete = true;
};

struct Findings {
  bool audited = false;
  std::string directory;  // Messages show paths relative to it.
  std::vector<Conflict> conflicts;
  std::int64_t surplus_conflicts = 0;  // Counted only.
  std::int64_t forgotten = 0;
  std::vector<Clutter> clutter;
  std::vector<std::string> unguarded_hosts;

  std::map<std::string, bool> patterns;  // Whether each has matched.
  std::set<int> diverted_ranks;          // Also those that have left no file.
  std::vector<Diversion> diversions;

  // Adds a later attempt's.
  void absorb(const Findings& later);
};

std::vector<int> ranks_in(const RanksByChange& changes);

}  // namespace dlrun
