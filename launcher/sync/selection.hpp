// Which files of the user's directory a snapshot holds. git decides what is ignored.
#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"
#include "sync/entries.hpp"

namespace dlrun::snapshot {

inline constexpr std::int64_t kMostBytes = std::int64_t{1} << 30U;
inline constexpr std::int64_t kMostFiles = 100'000;

// Its paths are relative to the directory.
struct Selection {
  std::vector<Stamped> files;  // With folders and links.
  std::vector<std::string> left_out;
  std::vector<std::string> ignored;  // Those of them that git ignores, but for what tools keep for themselves.
  std::int64_t file_count = 0;
  std::int64_t bytes = 0;
};

// It reads no file but git's own, and refuses a tree that is too large. Call it before there is an event loop.
Result<Selection> select_files(const JobSpec& job, const Environment& environment);

}  // namespace dlrun::snapshot
