// Findings in words.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "audit/findings.hpp"

namespace dlrun {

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
