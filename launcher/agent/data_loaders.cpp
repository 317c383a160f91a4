#include "agent/data_loaders.hpp"

#include <unistd.h>

#include <csignal>

#include "os/processes.hpp"

namespace dlrun {
namespace {

// Older releases do not name their workers, but these set handlers of their own. Crash reporters add SIGABRT.
bool is_loader(pid_t pid) {
  const auto catches = [pid](int signal) { return reception_of(pid, signal) == Reception::kCatches; };
  return process_name(pid) == "pt_data_worker" ||
         (catches(SIGBUS) && catches(SIGSEGV) && catches(SIGFPE) && catches(SIGTERM) && !catches(SIGABRT) &&
          read_process_file(pid, "maps").find("libtorch_python") != std::string::npos);
}

bool is_fork_server(pid_t pid) {
  return read_process_file(pid, "cmdline").find("from multiprocessing.forkserver import") != std::string::npos;
}

pid_t parent_process(pid_t pid) { return read_process_status(pid).value_or(ProcessStatus()).parent; }

}  // namespace

std::set<pid_t> find_data_loaders(const std::vector<pid_t>& descendants) {
  std::set<pid_t> loaders;
  for (const pid_t pid : descendants) {
    if (loaders.contains(pid) || !is_loader(pid)) continue;
    // A worker leaves when its parent does, even if that is only Python's fork server.
    const pid_t parent = parent_process(pid);
    const bool is_served = is_fork_server(parent);
    if ((is_served ? parent_process(parent) : parent) == getpid()) continue;
    if (is_served) loaders.insert(parent);
    for (const pid_t member : list_family(pid)) loaders.insert(member);
  }
  return loaders;
}

}  // namespace dlrun
