// What /proc tells of other processes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "base/time.hpp"

namespace dlrun {

struct ProcessStatus {
  char state = 0;  // As in ps.
  pid_t parent = 0;
  bool is_traced = false;
  Milliseconds cpu = 0;  // With that of the children that it has reaped.
  std::int64_t resident_bytes = 0;
};

// Absent when there is no such process.
std::optional<ProcessStatus> read_process_status(pid_t pid);

// Whether the process has a handler for the signal, or holds it back to read it.
bool expects_signal(pid_t pid, int signal);

// How many processes the kernel has killed for lack of memory in this process's cgroup, or where that is not counted,
// on the machine. It never falls.
std::int64_t count_memory_kills();

}  // namespace dlrun
