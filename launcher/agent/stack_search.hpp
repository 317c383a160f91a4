// The part of taking a rank's stack that blocks.
#pragma once

#include "agent/stack_tools.hpp"

namespace dlrun {

struct StackFinding {
  std::vector<Frame> stack;
  // Without a stack: why, and which tools may yet get one from which process.
  std::string problem;
  std::vector<StackTool> tools;
  pid_t pid = 0;
  bool was_stopped = false;
};

// Finds the process that does the work of the rank, and reads its stack if it is Python's.
StackFinding search_stack(const RankView& view, const Environment& environment);

}  // namespace dlrun
