#include "agent/output_filters.hpp"

#include <unistd.h>

#include <array>
#include <map>
#include <string>

#include "base/format.hpp"
#include "os/processes.hpp"

namespace dlrun {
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
