// What /proc tells of other processes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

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

// 0 when there is no such process.
pid_t parent_of_process(pid_t pid);

// The path of its executable. Empty when that cannot be read.
std::string program_of_process(pid_t pid);

// What a process would do with a signal.
enum class Reception {
  kDefault,
  kIgnores,
  kCatches,
  kReads,    // It blocks the signal in order to take it later, or is waiting for it.
  kUnclear,  // It blocks all signals, as libc and shells briefly do to start a child or a thread.
};

Reception reception_of(pid_t pid, int signal);

// Empty when there is no such process.
std::string read_process_file(pid_t pid, std::string_view name);

// How many processes the kernel has killed for lack of memory in this process's cgroup, or where that is not counted,
// on the machine. It never falls.
std::int64_t count_memory_kills();

}  // namespace dlrun
