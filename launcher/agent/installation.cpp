#include "agent/installation.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "base/format.hpp"
#include "os/paths.hpp"

namespace dlrun {

// A build tree has it in lib, whatever the system's habit.
std::string own_library(std::string_view name) {
  const std::string programs = parent_of(own_executable());
  const std::string built = format("{}/lib/{}", parent_of(programs), name);
  return check_file(built, R_OK) == 0 ? built : format("{}/{}/{}", programs, DLRUN_LIBRARIES_FROM_PROGRAMS, name);
}

std::string own_data(std::string_view name) {
  return format("{}/share/dlrun/{}", parent_of(parent_of(own_executable())), name);
}

std::string as_list_entry(const std::string& path) {
  if (path.find_first_of(" :$") == std::string::npos) return path;
  static std::mutex mutex;
  static std::map<std::string, int> folders;  // Open for good, so that each attempt gets the same name.
  const std::lock_guard lock(mutex);
  const auto [folder, is_new] = folders.try_emplace(parent_of(path));
  if (is_new) folder->second = open(folder->first.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  return format("/proc/{}/fd/{}/{}", getpid(), folder->second, name_of(path));
}

void add_preloaded_library(std::string& list, const std::string& library) {
  list += (list.empty() ? "" : ":") + library;
}

}  // namespace dlrun
