#include "transports/ssh.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "transports/remote_command.hpp"

namespace dlrun {

Result<Command> ssh_command(const std::vector<std::string>& client, const Host& host,
                            const std::vector<std::string>& remote, const Environment& environment) {
  const auto path = find_executable(client.front(), environment);
  if (!path) {
    return Error{format("cannot reach {}: {} was not found", host.name, quote(client.front())),
                 "install an ssh client, or name one with --ssh"};
  }
  Command command{*path, client, environment};
  auto& arguments = command.arguments;
  if (!host.user.empty()) arguments.insert(arguments.end(), {"-l", host.user});
  if (host.port) arguments.insert(arguments.end(), {"-p", std::to_string(*host.port)});
  if (name_of(client.front()) == "ssh") {
    // The first value of an option counts, so those in --ssh win over these, and these over ~/.ssh/config.
    // A new control master would be a descendant of the job, and be killed with it under the user's other sessions.
    arguments.insert(arguments.end(), {"-T", "-x", "-oBatchMode=yes", "-oControlMaster=no", "-oClearAllForwardings=yes",
                                       "-oRemoteCommand=none", "--"});
  }
  arguments.push_back(host.name);
  arguments.push_back("exec " + join_for_any_shell(remote));
  return command;
}

}  // namespace dlrun
