#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace dlrun {

// The saves that this node's ranks have begun and not ended. The first two maps give a save's target.
struct OpenSaves {
  std::map<std::string, std::string> stages;
  std::map<std::string, std::string> marks;      // Of env/hooks/_dlrun_hooks/additions.py.
  std::map<std::string, std::int64_t> appended;  // Files, with the sizes that they had before.
  std::set<std::string> opened;                  // Files that are meant for a save, which never leaves one empty.

  void close(const std::string& path) {
    stages.erase(path);
    marks.erase(path);
    appended.erase(path);
  }
  bool is_empty() const { return stages.empty() && marks.empty() && appended.empty() && opened.empty(); }

  // When no rank is left, it removes what the script would take for a checkpoint. It blocks, and gives the warnings.
  std::set<std::string> tidy_up(bool has_failed) const;
};

}  // namespace dlrun
