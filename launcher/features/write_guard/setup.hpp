// What the write guard (env/write_guard) needs on a node. These functions touch file systems, so they may block.

#pragma once

#include <ctime>
#include <string>
#include <string_view>
#include <vector>
#include "base/result.hpp"
#include "base/time.hpp"
#include "os/spawn.hpp"
#include "plan/plan.hpp"
#include "protocol/spec.hpp"
#include "protocol/writes.hpp"

namespace dlrun {

struct GuardSetup {
  struct Pattern {
    std::string typed;
    std::vector<std::string> resolved;
  };

  GuardedNode node;
  std::string library;
  std::string static_program;  // PROGRAM, if the guard cannot enter it.
  std::string boot_id;
  std::string scratch;
  std::vector<Pattern> patterns;
  std::vector<std::string> exempt;
  timespec started{};  // By the wall clock, as files' times are.

  std::string private_folder(int rank) const;
  // Caches, which are made to be shared, and dlrun's own files.
  bool is_of_no_interest(std::string_view path) const;
};

GuardSetup make_guard_setup(const JobSpec& job, const NodePlan& plan, const Command& command,
                            const std::string& scratch, int attempt);

// Looks through what --writer-only has diverted for these ranks. It blocks, and stops at the deadline.
FolderSurvey survey_private_folders(const GuardSetup& setup, const std::vector<int>& ranks, Milliseconds deadline);

}  // namespace dlrun
