#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/environment.hpp"

namespace dlrun::out {

struct Invocation {
  std::vector<std::string> words;
  Environment variables;              // On top of this process's.
  bool captures = false;              // Whether to collect its stdout.
  std::function<bool()> is_stopping;  // If so, dlrun has signalled the command's whole group itself.
};

struct Ending {
  int status = 0;       // As a shell would give it.
  int signal = 0;       // One that was sent here too, and killed the command. The caller should die of it in its turn.
  std::string account;  // "'sh' exited with status 3".
  std::string complaint;  // Only if it could not be started.
  std::string output;     // It stops growing just past the largest payload.
};

// Runs a command in this process group, and waits. A signal that would end this process goes to the command instead,
// so that the command decides whether its work counts. If this process is killed, so is the command.
Ending run_command(const Invocation& invocation);

}  // namespace dlrun::out
