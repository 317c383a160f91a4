#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/entry.hpp"
#include "base/result.hpp"

namespace dlrun {

// The words that start an agent on another node. They hold nothing of the job, which follows over the link. Without
// `remote_dlrun` they try this program's own path and then PATH, and else call for a copy and run each line of
// stdin that starts with a colon (parcel.hpp). The status is 127 when there is no dlrun to run.
std::vector<std::string> agent_command(const std::optional<std::string>& remote_dlrun, AgentMode mode);

// Absent if the line is no call for a copy. Otherwise it is JOB.STEP, where the caller is a task of Slurm's.
std::optional<std::string> decode_call_for_copy(std::string_view line);

// Joins words so that sh, bash, zsh, csh and fish all split them back. No word may be empty or hold a newline.
std::string join_for_any_shell(const std::vector<std::string>& words);

// Splits a user's command at white space, honouring quotes and backslashes. Nothing is expanded.
Result<std::vector<std::string>> split_command(std::string_view text);

}  // namespace dlrun
