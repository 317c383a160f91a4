#include "agent/user_signals.hpp"

#include <csignal>

#include "os/descendants.hpp"
#include "os/processes.hpp"

namespace dlrun {

// A data loader's processes inherit the handler, and must not run it too.
bool pass_signal(pid_t rank, int signal) {
  if (expects_signal(rank, signal)) return kill(rank, signal) == 0;
  bool passed = false;
  for (const pid_t child : list_children_of(rank)) passed |= pass_signal(child, signal);
  return passed || ignores_signal(rank, signal);
}

}  // namespace dlrun
