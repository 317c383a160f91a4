#include "output/open_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "base/format.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

// It only reads the links in /proc and follows none, as one may lead to some other, stalled file system.
std::set<std::string> open_files_under(const std::string& prefix, mode_t access) {
  std::array<char, PATH_MAX> buffer{};
  std::set<std::string> found;
  for (const pid_t pid : list_descendants()) {
    const std::string descriptors = format("/proc/{}/fd", pid);
    for (const auto& number : list_directory(descriptors)) {
      const std::string link = resolve_path(descriptors, number);
      const ssize_t size = readlink(link.c_str(), buffer.data(), buffer.size());
      const std::string_view target(buffer.data(), size > 0 ? size : 0);
      if (!target.starts_with(prefix) || target.ends_with(" (deleted)")) continue;
      struct stat status {};  // The link's own mode tells how the file was opened.
      if (lstat(link.c_str(), &status) == 0 && (status.st_mode & access) != 0) {
        found.emplace(target.substr(prefix.size()));
      }
    }
  }
  return found;
}

}  // namespace

std::vector<std::string> files_open_for_writing(const std::string& folder) {
  const auto real = real_path(folder);
  if (!real) return {};
  const auto found = open_files_under(resolve_path(*real, ""), S_IWUSR);
  return {found.begin(), found.end()};
}

bool is_in_use(const std::string& folder) {
  const auto real = real_path(folder);
  if (!real) return false;
  const std::string prefix = resolve_path(*real, "");
  return !open_files_under(prefix, S_IRUSR | S_IWUSR).empty() ||
         std::ranges::any_of(list_descendants(), [&](pid_t pid) {
           return read_small_file(format("/proc/{}/maps", pid)).value_or("").find(prefix) != std::string::npos;
         });
}

}  // namespace dlrun
