#include "workers/wrapped_program.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

constexpr const char* kStatusFile = "/status";

// A debugger maps the file too, but only to read it.
bool executes(pid_t pid, const std::string& binary) {
  const std::string maps = read_process_file(pid, "maps");
  return std::ranges::any_of(split(maps, '\n'), [&](std::string_view line) {
    return line.ends_with(binary) && line.find(" r-xp ") != std::string_view::npos;
  });
}

}  // namespace

WrappedProgram::WrappedProgram(const std::vector<std::string>& words, std::string binary, bool runs_in_profiler)
    : binary_(std::move(binary)), runs_in_profiler_(runs_in_profiler) {
  for (const auto& word : words) command_line_.append(word).push_back('\0');
}

// A wrapper's command ends with the program's. If it executes the same file, as a script of the same Python does, it
// shows itself by a child that has a part of its command.
bool WrappedProgram::is_wrapper(pid_t pid) const {
  const std::string own = read_process_file(pid, "cmdline");
  if (own == command_line_ || !own.ends_with(command_line_)) return false;
  return !executes(pid, binary_) || std::ranges::any_of(list_family(pid), [&](pid_t below) {
    const std::string other = read_process_file(below, "cmdline");
    return other != own && other.ends_with(command_line_);
  });
}

pid_t WrappedProgram::find(pid_t head) const {
  for (const pid_t pid : list_family(head)) {
    if (read_process_file(pid, "cmdline").ends_with(command_line_) && !is_wrapper(pid)) return pid;
  }
  return 0;
}

// Python unwinds, and so lets the profiler write its file, only on SIGINT.
int WrappedProgram::stop_signal(pid_t program, int signal) const {
  const bool dies_at_once = signal == SIGTERM && reception_of(program, signal) == Reception::kDefault;
  return runs_in_profiler_ && dies_at_once ? SIGINT : signal;
}

void ask_for_program_status(const std::string& folder, Environment& environment) {
  unlink((folder + kStatusFile).c_str());
  environment.erase("DLRUN_STATUS_PID");  // That of an outer dlrun's rank.
  environment["DLRUN_STATUS_FILE"] = folder + kStatusFile;
}

std::optional<int> read_program_status(const std::string& folder) {
  const auto bytes = read_small_file(folder + kStatusFile);
  if (!bytes) return 0;
  return bytes->empty() ? std::nullopt : std::optional<int>(static_cast<unsigned char>(bytes->front()));
}

}  // namespace dlrun
