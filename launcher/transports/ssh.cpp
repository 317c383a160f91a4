#include "transports/ssh.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "transports/remote_command.hpp"

namespace dlrun {
namespace {

bool is_openssh(const std::vector<std::string>& client) { return name_of(client.front()) == "ssh"; }

std::vector<std::string> with_login(std::vector<std::string> words, const Host& host) {
  if (!host.user.empty()) words.insert(words.end(), {"-l", host.user});
  if (host.port) words.insert(words.end(), {"-p", std::to_string(*host.port)});
  return words;
}

}  // namespace

Result<Command> ssh_command(const std::vector<std::string>& client, const Host& host,
                            const std::vector<std::string>& remote, const Environment& environment) {
  const auto path = find_executable(client.front(), environment);
  if (!path) {
    return Error{format("cannot reach {}: {} was not found", host.name, quote(client.front())),
                 "install an ssh client, or name one with --ssh"};
  }
  Command command{*path, with_login(client, host), environment};
  auto& arguments = command.arguments;
  if (is_openssh(client)) {
    // The first value of an option counts, so those in --ssh win over these, and these over ~/.ssh/config.
    // A new control master would be a descendant of the job, and be killed with it under the user's other sessions.
    arguments.insert(arguments.end(), {"-T", "-x", "-oBatchMode=yes", "-oControlMaster=no", "-oClearAllForwardings=yes",
                                       "-oRemoteCommand=none", "--"});
  }
  arguments.push_back(host.name);
  arguments.push_back("exec " + join_for_any_shell(remote));
  return command;
}

std::string login_check(const std::vector<std::string>& client, const Host& host) {
  return format("{}{} {} true", join_for_any_shell(with_login(client, host)),
                is_openssh(client) ? " -o BatchMode=yes" : "", host.name);
}

}  // namespace dlrun
