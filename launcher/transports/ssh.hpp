#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "os/spawn.hpp"
#include "plan/host.hpp"

namespace dlrun {

// `client` is --ssh. OpenSSH's options are added only when it is named ssh; another client gets HOST COMMAND.
Result<Command> ssh_command(const std::vector<std::string>& client, const Host& host,
                            const std::vector<std::string>& remote, const Environment& environment);

// A shell command that logs in as that one does, and runs `true`.
std::string login_check(const std::vector<std::string>& client, const Host& host);

}  // namespace dlrun
