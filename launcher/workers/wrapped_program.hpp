#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"

namespace dlrun {

// Tells the processes of a rank's --wrap from the program below them. Only the program is to get signals: a profiler
// or a debugger would die before it had written its file, or kill the program while that saves. They end with it
// anyway.
class WrappedProgram {
 public:
  // `words` are the program's own command, and `binary` is what it executes.
  WrappedProgram(const std::vector<std::string>& words, std::string binary, bool runs_in_profiler);

  // Not a wrapper that runs the program in its own process, as valgrind does.
  bool is_wrapper(pid_t pid) const;
  // The program's first process at or below `head`; 0 before it has started, and after it has ended.
  pid_t find(pid_t head) const;
  // What that process gets in place of `signal`.
  int stop_signal(pid_t program, int signal) const;

 private:
  std::string command_line_;  // As in /proc.
  std::string binary_;
  bool runs_in_profiler_;  // Of Python's, such as cProfile.
};

// With these variables, the hooks write a Python program's own exit status into the rank's scratch `folder`.
void ask_for_program_status(const std::string& folder, Environment& environment);
// Absent if the program has begun and not ended; 0 if the hooks have not run.
std::optional<int> read_program_status(const std::string& folder);

}  // namespace dlrun
