#include "bootstrap/ssh.hpp"

#include <map>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bootstrap/remote_command.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

bool is_openssh(const std::vector<std::string>& client) { return name_of(client.front()) == "ssh"; }

std::vector<std::string> with_login(std::vector<std::string> words, const Host& host) {
  if (!host.user.empty()) words.insert(words.end(), {"-l", host.user});
  if (host.port) words.insert(words.end(), {"-p", std::to_string(*host.port)});
  return words;
}

// By their names in lower case. Empty if the client does not tell.
std::map<std::string, std::string> ask_settings(const std::vector<std::string>& client, const Host& host,
                                                const Environment& environment) {
  const auto path = is_openssh(client) ? find_executable(client.front(), environment) : std::nullopt;
  if (!path) return {};
  Command command{*path, with_login(client, host), environment};
  command.arguments.insert(command.arguments.end(), {"-G", "--", host.name});
  const auto output = capture_output(command, 2 * kSecond);
  if (!output) return {};
  std::map<std::string, std::string> settings;
  for (const auto line : split(*output, '\n')) {
    const auto words = split_words(line);
    if (words.size() >= 2) settings.emplace(words[0], words[words[1] == "exec" && words.size() > 2 ? 2 : 1]);
  }
  return settings;
}

}  // namespace

Result<Command> ssh_command(const std::vector<std::string>& client, const Host& host,
                            const std::vector<std::string>& remote, const Environment& environment) {
  const auto path = find_executable(client.front(), environment);
  if (!path) {
    return Error{format("cannot reach {}: {} was not found", host.name, quote(client.front())),
                 "install an ssh client, or name one with --ssh"};
  }
  Command command{*path, with_login(client, host)};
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

Gate find_gate(const std::vector<std::string>& client, const Host& one, const Host& other,
               const Environment& environment) {
  auto first = ask_settings(client, one, environment);
  // Other proxies, such as SSSD's, call the host itself.
  if (first.contains("proxyjump") || name_of(first["proxycommand"]) == "ssh") return Gate::kJumpHost;
  if (first["hostname"].empty() || first["hostname"] == to_lower(one.name) || one.name == other.name) return Gate::kOwn;
  auto second = ask_settings(client, other, environment);
  return first["hostname"] == second["hostname"] && first["port"] == second["port"] ? Gate::kOneSshd : Gate::kOwn;
}

}  // namespace dlrun
