// What --audit-writes and --writer-only have found. docs/guards.md describes it.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>
#include "audit/paths.hpp"
#include "protocol/writes.hpp"

namespace dlrun {

// Chooses the conflicts that are listed: the first ones, and after those only the first of each new kind. So a long
// series of similar paths does not hide what a job does at its end.

class ConflictQuota {
 public:
  static constexpr std::size_t kFirst = 1000;
  static constexpr std::size_t kLateKinds = 100;

  bool admit(std::string_view path) {
    if (admitted_ == kFirst + kLateKinds) return false;
    const bool is_new_kind = shapes_.insert(std::hash<std::string>()(shape_of(path))).second;
    if (admitted_ >= kFirst && !is_new_kind) return false;
    ++admitted_;
    return true;
  }

 private:
  std::size_t admitted_ = 0;
  std::set<std::size_t> shapes_;  // Hashes.
};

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

// Findings in words.

struct ChangeName {
  FileChange change;
  const char* in_report;
  const char* in_words;
};

// The changes that can make a conflict.
inline constexpr std::array<ChangeName, 6> kChangeNames{{
    {FileChange::kWrite, "write", "written"},
    {FileChange::kRenameOnto, "replace", "replaced"},
    {FileChange::kRenameAway, "rename", "renamed"},
    {FileChange::kRemove, "remove", "removed"},
    {FileChange::kMissRename, "failed_rename", "not found to be renamed"},
    {FileChange::kMissRemove, "failed_remove", "not found to be removed"},
}};

// For a conflict that has just been seen.
std::string announce(const Conflict& conflict, std::string_view directory);

struct Paragraph {
  std::string text;
  bool is_warning = false;
};

// For the end of the job.
std::vector<Paragraph> summarise(const Findings& findings);

}  // namespace dlrun
