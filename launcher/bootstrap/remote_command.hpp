#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/agent.hpp"
#include "base/result.hpp"
#include "os/spawn.hpp"
#include "plan/plan.hpp"

namespace dlrun {

// The words that start an agent on another node. They hold nothing of the job, which follows over the link. Without
// `remote_dlrun` they try this program's own path and then PATH, and else call for a copy and run each line of
// stdin that starts with a colon (staging.hpp). The status is 127 when there is no dlrun to run. With `in_container`,
// they first read the container's plan from stdin, as it may hold a registry's password.
std::vector<std::string> agent_command(const std::optional<std::string>& remote_dlrun, AgentMode mode,
                                       bool in_container = false);

// Absent if the line is no call for a copy. Otherwise it is JOB.STEP, where the caller is a task of Slurm's.
std::optional<std::string> decode_call_for_copy(std::string_view line);

// Joins words so that sh, bash, zsh, csh and fish all split them back. No word may be empty or hold a newline.
std::string join_for_any_shell(const std::vector<std::string>& words);

inline constexpr int kMostLogins = 64;  // That one host has under way.

// By default (MaxStartups), sshd begins to drop callers when 10 have yet to authenticate.
inline constexpr int kMostLoginsAtOneSshd = 8;

// Whether --ssh is named ssh.
bool is_openssh(const std::vector<std::string>& client);

// `client` is --ssh. OpenSSH's options are added only when it is named ssh; another client gets HOST COMMAND.
// The command has no variables, of which a large job would hold thousands of copies.
Result<Command> ssh_command(const std::vector<std::string>& client, const Host& host,
                            const std::vector<std::string>& remote, const Environment& environment);

// A shell command that logs in as that one does, and runs `true`.
std::string login_check(const std::vector<std::string>& client, const Host& host);

// The sshd that a login meets first.
enum class SshdSharing { kOwn, kOneSshd, kJumpHost };

// What OpenSSH's configuration says of two hosts, which may be the same. It blocks, and calls neither.
SshdSharing find_sshd_sharing(const std::vector<std::string>& client, const Host& one, const Host& other,
                              const Environment& environment);

}  // namespace dlrun
