#pragma once

#include <vector>

#include "agent/guard_setup.hpp"
#include "base/time.hpp"

namespace dlrun {

// Looks through what --writer-only has diverted for these ranks. It blocks, and stops at the deadline.
FolderSurvey survey_private_folders(const GuardSetup& setup, const std::vector<int>& ranks, Milliseconds deadline);

}  // namespace dlrun
