#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "os/spawn.hpp"
#include "plan/plan.hpp"

namespace dlrun {

inline constexpr int kMostLogins = 64;  // That one host has under way.

// By default (MaxStartups), sshd begins to drop callers when 10 have yet to authenticate.
inline constexpr int kMostLoginsAtOneSshd = 8;

// `client` is --ssh. OpenSSH's options are added only when it is named ssh; another client gets HOST COMMAND.
// The command has no variables, of which a large job would hold thousands of copies.
Result<Command> ssh_command(const std::vector<std::string>& client, const Host& host,
                            const std::vector<std::string>& remote, const Environment& environment);

// A shell command that logs in as that one does, and runs `true`.
std::string login_check(const std::vector<std::string>& client, const Host& host);

// The sshd that a login meets first.
enum class Gate { kOwn, kOneSshd, kJumpHost };

// What OpenSSH's configuration says of two hosts, which may be the same. It blocks, and calls neither.
Gate find_gate(const std::vector<std::string>& client, const Host& one, const Host& other,
               const Environment& environment);

}  // namespace dlrun
