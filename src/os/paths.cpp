#include "os/paths.hpp"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  DIR* directory = opendir(path.c_str());
  if (directory == nullptr) return names;
  while (const dirent* entry = readdir(directory)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(directory);
  return names;
}

std::string resolve_path(std::string_view base, std::string_view path) {
  if (path.starts_with('/')) return std::string(path);
  return format("{}{}{}", base, base.ends_with('/') ? "" : "/", path);
}

std::string parent_of(std::string_view path) {
  const auto slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, slash == 0 ? 1 : slash));
}

std::string name_of(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

std::optional<std::string> real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  if (realpath(path.c_str(), resolved.data()) == nullptr) return std::nullopt;
  return resolved.data();
}

int check_file(const std::string& path, int mode) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return errno;
  if (S_ISDIR(status.st_mode)) return EISDIR;
  if (!S_ISREG(status.st_mode)) return EACCES;
  return access(path.c_str(), mode) == 0 ? 0 : errno;
}

int check_directory(const std::string& path, int mode) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return errno;
  if (!S_ISDIR(status.st_mode)) return ENOTDIR;
  return access(path.c_str(), mode) == 0 ? 0 : errno;
}

int make_directories(const std::string& path) {
  std::size_t end = 0;
  while (end != std::string::npos) {
    end = path.find('/', end + 1);
    const std::string prefix = path.substr(0, end);
    if (mkdir(prefix.c_str(), 0777) == 0) continue;
    const int failure = errno;
    const int problem = check_directory(prefix, F_OK);
    if (problem != 0) return failure == EEXIST ? problem : failure;
  }
  return 0;
}

std::vector<std::string> search_path(const Environment& environment) {
  const std::string path = lookup(environment, "PATH").value_or("/usr/local/bin:/usr/bin:/bin");
  std::vector<std::string> directories;
  for (const auto entry : split(path, ':')) directories.emplace_back(entry.empty() ? "." : entry);
  return directories;
}

std::optional<std::string> find_executable(std::string_view name, const Environment& environment) {
  const bool has_slash = name.find('/') != std::string_view::npos;
  for (const auto& directory : has_slash ? std::vector<std::string>{"."} : search_path(environment)) {
    std::string path = resolve_path(directory, name);
    if (check_file(path, X_OK) == 0) return path;
  }
  return std::nullopt;
}

std::string own_executable() {
  std::array<char, PATH_MAX> path{};
  return readlink("/proc/self/exe", path.data(), path.size() - 1) > 0 ? path.data() : "dlrun";
}

std::string own_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

}  // namespace dlrun
