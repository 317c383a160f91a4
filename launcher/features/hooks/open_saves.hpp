#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace dlrun {

// The saves that this node's ranks have begun and not ended. The maps of strings give a save's target.
struct OpenSaves {
  std::map<std::string, std::string> stages;
  std::map<std::string, std::string> marks;      // Of env/hooks/_dlrun_hooks/additions.py.
  std::map<std::string, std::int64_t> appended;  // Files, with the sizes that they had before.
  std::map<std::string, std::string> backups;    // Of env/hooks/_dlrun_hooks/backups.py, by their ids.
  std::map<std::string, std::string> opened;     // New files that may be meant for a save, by their ids.

  void close(const std::string& key) {
    stages.erase(key);
    marks.erase(key);
    appended.erase(key);
    backups.erase(key);
    opened.erase(key);
  }
  bool is_empty() const {
    return stages.empty() && marks.empty() && appended.empty() && backups.empty() && opened.empty();
  }

  // When no rank is left, it removes what the script would take for a checkpoint. It blocks, and gives the warnings.
  std::set<std::string> tidy_up(bool has_failed) const;
};

}  // namespace dlrun
