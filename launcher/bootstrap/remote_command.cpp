#include "bootstrap/remote_command.hpp"

#include <cctype>
#include <map>

#include "base/format.hpp"
#include "base/text.hpp"
#include "container/plan.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kCallForCopy = "dlrun-wanted";
constexpr std::string_view kTryOwnPath = R"([ -x "$1" ] && exec "$1" "$2"; )";

}  // namespace

std::vector<std::string> agent_command(const std::optional<std::string>& remote_dlrun, AgentMode mode,
                                       bool in_container) {
  const std::string flag = agent_flag(mode);
  const std::string first = in_container ? format("read -r {0} || exit; export {0}; ", kContainerVariable) : "";
  if (!remote_dlrun) {
    const std::string script = format(R"({}command -v dlrun >/dev/null && exec dlrun "$2"; )"
                                      R"(echo; echo {} "$SLURM_JOB_ID.$SLURM_STEP_ID"; while read -r dlrun_line; do )"
                                      R"(case $dlrun_line in :*) eval "$dlrun_line";; esac; done; exit 127)",
                                      kTryOwnPath, kCallForCopy);
    return {"/bin/sh", "-c", first + script, "sh", own_executable(), flag};
  }
  if (remote_dlrun->starts_with("~/"))
    return {"/bin/sh", "-c", first + R"(exec "$HOME$1" "$2")", "sh", remote_dlrun->substr(1), flag};
  return {"/bin/sh", "-c", first + R"(exec "$1" "$2")", "sh", *remote_dlrun, flag};
}

// srun --label puts a task number in front.
std::optional<std::string> decode_call_for_copy(std::string_view line) {
  const auto words = split_words(line);
  if (words.size() < 2 || words[words.size() - 2] != kCallForCopy) return std::nullopt;
  return std::string(words.back());
}

// The shells disagree about what is special inside quotes, but agree on a backslash outside them.
std::string join_for_any_shell(const std::vector<std::string>& words) {
  std::string line;
  for (const auto& word : words) {
    if (!line.empty()) line += ' ';
    for (const char letter : word) {
      const auto byte = static_cast<unsigned char>(letter);
      const bool plain =
          byte >= 0x80 || std::isalnum(byte) != 0 || std::string_view("/._-").find(letter) != std::string::npos;
      if (!plain) line += '\\';
      line += letter;
    }
  }
  return line;
}

bool is_openssh(const std::vector<std::string>& client) { return name_of(client.front()) == "ssh"; }

namespace {

std::vector<std::string> with_login(std::vector<std::string> words, const Host& host) {
  if (!host.user.empty()) words.insert(words.end(), {"-l", host.user});
  if (host.port) words.insert(words.end(), {"-p", std::to_string(*host.port)});
  return words;
}

// The login shell tries dlrun's own path itself, which mostly saves starting sh.
std::string login_command(const std::vector<std::string>& remote) {
  std::string line = "exec " + join_for_any_shell(remote);
  if (remote.size() != 6 || !remote[2].starts_with(kTryOwnPath)) return line;
  return format("[ -x {0} ] && exec {0} {1}; {2}", join_for_any_shell({remote[4]}), join_for_any_shell({remote[5]}),
                line);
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
  arguments.push_back(login_command(remote));
  return command;
}

std::string login_check(const std::vector<std::string>& client, const Host& host) {
  return format("{}{} {} true", join_for_any_shell(with_login(client, host)),
                is_openssh(client) ? " -o BatchMode=yes" : "", host.name);
}

SshdSharing find_sshd_sharing(const std::vector<std::string>& client, const Host& one, const Host& other,
                              const Environment& environment) {
  auto first = ask_settings(client, one, environment);
  // Other proxies, such as SSSD's, call the host itself.
  if (first.contains("proxyjump") || name_of(first["proxycommand"]) == "ssh") return SshdSharing::kJumpHost;
  if (first["hostname"].empty() || first["hostname"] == to_lower(one.name) || one.name == other.name)
    return SshdSharing::kOwn;
  auto second = ask_settings(client, other, environment);
  return first["hostname"] == second["hostname"] && first["port"] == second["port"] ? SshdSharing::kOneSshd
                                                                                    : SshdSharing::kOwn;
}

}  // namespace dlrun
