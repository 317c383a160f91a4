// The process that runs --setup for an agent. It reads a SetupTask from stdin, and sends SetupNews on the same socket.
// As a subreaper it keeps the daemons that the commands start apart from the ranks, and it ends with the last of them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "protocol/messages.hpp"

namespace dlrun {

inline constexpr std::string_view kSetupChildFlag = "--run-setup";
// The shell's last command is dlrun with this argument, which prints the ShellState that it has inherited.
inline constexpr std::string_view kShellStateFlag = "--shell-state";

struct SetupTask {
  JobSpec job;
  std::string host;
};

struct SetupDone {
  ShellState state;
  std::optional<std::string> python_folder;  // As in UserContext, if the commands have chosen a Python.
  std::string warning;                       // Mostly empty.
};

using SetupNews = std::variant<Provisioning, Error, SetupDone>;

int run_setup_child();
int print_shell_state();

}  // namespace dlrun
