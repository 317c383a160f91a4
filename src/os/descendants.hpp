#pragma once

// Finding and ending a process's descendants. As a subreaper adopts every orphan below it, it has descendants exactly
// as long as it has children, whatever they did with fork and setsid.

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace dlrun {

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
