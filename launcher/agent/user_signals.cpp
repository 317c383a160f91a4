#include "agent/user_signals.hpp"

#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>

#include "base/format.hpp"
#include "os/descendants.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

// With a trap on EXIT, bash catches every fatal signal, only to run that trap and die. Nothing shows whether it has
// another trap for this one. Nobody traps SIGVTALRM.
bool is_bash_with_exit_trap(pid_t pid) {
  std::array<char, PATH_MAX> program{};
  return readlink(format("/proc/{}/exe", pid).c_str(), program.data(), program.size() - 1) > 0 &&
         name_of(program.data()).starts_with("bash") && expects_signal(pid, SIGVTALRM);
}

// A data loader's processes inherit the handler, and must not run it too.
bool signal_outermost(pid_t pid, int signal) {
  if (expects_signal(pid, signal) && !is_bash_with_exit_trap(pid)) return kill(pid, signal) == 0;
  bool passed = false;
  for (const pid_t child : list_children_of(pid)) passed |= signal_outermost(child, signal);
  return passed;
}

}  // namespace

bool pass_signal(pid_t rank, int signal) { return signal_outermost(rank, signal) || ignores_signal(rank, signal); }

}  // namespace dlrun
