#include "agent/installation.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "base/format.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

// A build tree and a sent copy have bin, lib and share side by side, whatever folders an installation was to have.
std::string find_own(std::string_view plain_folder, std::string_view from_programs, std::string_view name) {
  const std::string programs = parent_of(own_executable());
  const std::string plain = format("{}/{}/{}", parent_of(programs), plain_folder, name);
  const std::string installed = format("{}/{}/{}", programs, from_programs, name);
  return access(plain.c_str(), F_OK) == 0 || access(installed.c_str(), F_OK) != 0 ? plain : installed;
}

}  // namespace

std::string own_library(std::string_view name) { return find_own("lib", DLRUN_LIBRARIES_FROM_PROGRAMS, name); }

std::string own_data(std::string_view name) { return find_own("share/dlrun", DLRUN_DATA_FROM_PROGRAMS, name); }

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
