#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/entry.hpp"
#include "base/result.hpp"

namespace dlrun {

// The words that start an agent on another node. They hold nothing of the job, which follows over the link. Without
// `remote_dlrun` they try this program's own path and then PATH. The status is 127 when dlrun is not there.
std::vector<std::string> agent_command(const std::optional<std::string>& remote_dlrun, AgentMode mode);

// Joins words so that sh, bash, zsh, csh and fish all split them back. No word may be empty or hold a newline.
std::string join_for_any_shell(const std::vector<std::string>& words);

// Splits a user's command at white space, honouring quotes and backslashes. Nothing is expanded.
Result<std::vector<std::string>> split_command(std::string_view text);

}  // namespace dlrun
