// The programs that can show a stack which dlrun cannot read: py-spy, eu-stack and gdb.
#pragma once

#include <string_view>
#include <vector>

#include "job/inspection.hpp"
#include "os/spawn.hpp"

namespace dlrun {

struct StackTool {
  Command command;
  std::vector<Frame> (*parse)(std::string_view output);
  bool stops_process = true;
};

// Those on the PATH of `environment` that suit the process, the best first. It blocks.
std::vector<StackTool> find_stack_tools(pid_t pid, bool is_python, const Environment& environment);

}  // namespace dlrun
