#include "workers/spared_processes.hpp"

#include <unistd.h>
#include <array>
#include <csignal>
#include <map>
#include <string>
#include "base/format.hpp"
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

namespace {

// Empty if it is no pipe. The link is not followed, as it may lead to a stalled file system.
std::string pipe_at(pid_t pid, int stream) {
  std::array<char, 32> target{};
  const ssize_t size = readlink(format("/proc/{}/fd/{}", pid, stream).c_str(), target.data(), target.size());
  const std::string name(target.data(), size > 0 ? size : 0);
  return name.starts_with("pipe:") ? name : "";
}

}  // namespace

std::set<pid_t> find_output_filters(const std::vector<pid_t>& processes, int signal) {
  std::multimap<std::string, pid_t> readers;
  for (const pid_t pid : processes) {
    if (std::string input = pipe_at(pid, STDIN_FILENO); !input.empty()) readers.emplace(std::move(input), pid);
  }
  std::set<pid_t> filters;
  const auto survives = [&](pid_t pid) {
    const Reception reception = reception_of(pid, signal);
    return filters.contains(pid) || reception == Reception::kCatches || reception == Reception::kReads;
  };
  std::vector<pid_t> writers = processes;
  for (std::size_t next = 0; next < writers.size(); ++next) {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
      const auto [first, end] = readers.equal_range(pipe_at(writers[next], stream));
      if (first == end || !survives(writers[next])) continue;
      for (auto reader = first; reader != end; ++reader) {
        if (reception_of(reader->second, signal) == Reception::kDefault && filters.insert(reader->second).second)
          writers.push_back(reader->second);
      }
    }
  }
  return filters;
}

}  // namespace dlrun
