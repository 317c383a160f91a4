#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "os/spawn.hpp"

namespace dlrun {

// Running Slurm's own commands, which unlike libslurm always match the cluster's release.

struct ToolResult {
  std::string output;
  std::string problem;  // Its last words, or how it ended. Empty on success.
};

// `arguments` begin with its name. It gets none of the variables that it would read as options.
Result<Command> slurm_tool(std::vector<std::string> arguments, const Environment& environment);

// Runs them side by side, for `limit` at most. It blocks and reaps, so no event loop may be running.
std::vector<ToolResult> run_tools(const std::vector<Command>& commands, Milliseconds limit);

// What squeue tells.

struct QueuedJob {
  std::string number;  // Its SLURM_JOB_ID.
  std::string label;   // As squeue shows it: 120_3 for a task of an array, 120+1 for a component.
  std::string state;
  bool is_batch = false;
  bool may_requeue = false;
  std::optional<Milliseconds> time_limit;  // Both absent without a limit.
  std::optional<Milliseconds> time_left;
  int nodes = 0;
  std::string first_host;
  std::string submit_host;
  int submit_session = 0;
};

// `selection` is an option of squeue's, such as --jobs=120.
Result<Command> queue_query(const std::string& selection, const Environment& environment);

// Reads that command's output, and skips what a site's wrapper adds.
std::vector<QueuedJob> parse_queue(std::string_view text);

// Both in one. It blocks, as run_tools does.
Result<std::vector<QueuedJob>> ask_queue(const std::string& selection, const Environment& environment);

}  // namespace dlrun
