// What /proc tells of other processes.

#pragma once

#include <sys/types.h>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "base/time.hpp"

namespace dlrun {

struct ProcessStatus {
  char state = 0;  // As in ps.
  pid_t parent = 0;
  pid_t tracer = 0;
  Milliseconds cpu = 0;  // With that of the children that it has reaped.
  std::int64_t resident_bytes = 0;
  Milliseconds age = 0;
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

struct MemoryRoom {
  std::int64_t available = 0;  // In bytes, with the caches that can be dropped.
  std::int64_t total = 0;
};

// That of the machine, and of each of this process's cgroups that has a limit.
std::vector<MemoryRoom> memory_rooms();

// Finding and ending a process's descendants. As a subreaper adopts every orphan below it, it has descendants exactly
// as long as it has children, whatever they did with fork and setsid.

void become_subreaper();

std::vector<pid_t> list_children();
std::vector<pid_t> list_descendants();

std::vector<pid_t> list_children_of(pid_t parent);
// A process and all below it, parents first.
std::vector<pid_t> list_family(pid_t head);

// Reaps every child that has ended, passing its wait status. Returns whether any child remains.
bool reap_children(const std::function<void(pid_t, int status)>& on_exit);

// Reaps children until none but the spared remains or `limit` has passed. It blocks, and needs SIGCHLD blocked.
void await_children(Milliseconds limit, const std::function<bool(pid_t)>& is_spared);

// Kills and reaps children, and the orphans that they leave, until none but the spared remains or `limit` has passed.
// It blocks, and needs SIGCHLD blocked. Returns those that would not die.
std::vector<pid_t> kill_descendants(Milliseconds limit, const std::function<bool(pid_t)>& is_spared = {});

// What ps shows, such as "python". Empty when there is no such process.
std::string process_name(pid_t pid);

// "1234 (python)".
std::string describe_process(pid_t pid);

// "exited with status 1", "was killed by SIGKILL".
std::string describe_wait_status(int status);

}  // namespace dlrun
