// Running Slurm's own commands, which unlike libslurm always match the cluster's release.
#pragma once

#include <string>
#include <vector>

#include "os/spawn.hpp"

namespace dlrun {

struct ToolResult {
  std::string output;
  std::string problem;  // Its last words, or how it ended. Empty on success.
};

// `arguments` begin with its name. It gets none of the variables that it would read as options.
Result<Command> slurm_tool(std::vector<std::string> arguments, const Environment& environment);

// Runs them side by side, for `limit` at most. It blocks and reaps, so no event loop may be running.
std::vector<ToolResult> run_tools(const std::vector<Command>& commands, Milliseconds limit);

}  // namespace dlrun
