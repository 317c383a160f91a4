#include "os/paths.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>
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

std::string normal_path(const std::string& path) {
  std::string normal = std::filesystem::path(path).lexically_normal();
  if (normal.size() > 1 && normal.ends_with('/')) normal.pop_back();
  return normal;
}

bool is_within(std::string_view path, std::string_view folder) {
  if (!path.starts_with(folder)) return false;
  return folder.empty() || folder.ends_with('/') || path.size() == folder.size() || path[folder.size()] == '/';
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

std::string state_folder(const Environment& environment) {
  if (const auto state = lookup(environment, "XDG_STATE_HOME"); state && state->starts_with('/'))
    return *state + "/dlrun";
  const auto home = lookup(environment, "HOME");
  return home && home->starts_with('/') ? *home + "/.local/state/dlrun" : "";
}

std::string own_executable() {
  std::array<char, PATH_MAX> path{};
  return readlink("/proc/self/exe", path.data(), path.size() - 1) > 0 ? path.data() : "dlrun";
}

std::string own_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

namespace {

// NFS says ESTALE of what another machine has removed.
int unless_gone(int failure) { return failure == ENOENT || failure == ESTALE ? 0 : failure; }

int remove_entry(int parent, const char* name, const dev_t* device);

int empty_folder(int parent, const char* name, const struct stat& status) {
  constexpr int kFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  const mode_t opened_up = (status.st_mode & 07777) | S_IRWXU;
  int descriptor = openat(parent, name, kFlags);
  if (descriptor < 0 && errno == EACCES && fchmodat(parent, name, opened_up, 0) == 0) {
    descriptor = openat(parent, name, kFlags);
  }
  if (descriptor < 0) return unless_gone(errno);
  if ((status.st_mode & S_IRWXU) != S_IRWXU) fchmod(descriptor, opened_up);
  const auto close_folder = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(fdopendir(descriptor));
  if (!folder) {
    const int failure = errno;
    close(descriptor);
    return unless_gone(failure);
  }

  // Some file systems skip names when a folder changes under its reader.
  std::vector<std::string> names;
  for (errno = 0; const dirent* entry = readdir(folder.get()); errno = 0) {
    const std::string_view found = entry->d_name;
    if (found != "." && found != "..") names.emplace_back(found);
  }
  int first_failure = unless_gone(errno);
  for (const auto& child : names) {
    const int failure = remove_entry(descriptor, child.c_str(), &status.st_dev);
    if (first_failure == 0) first_failure = failure;
  }
  return first_failure;
}

int remove_entry(int parent, const char* name, const dev_t* device) {
  if (unlinkat(parent, name, 0) == 0) return 0;
  const int refusal = errno;
  struct stat status {};
  if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return errno == ENOTDIR ? 0 : unless_gone(errno);
  if (!S_ISDIR(status.st_mode)) return unless_gone(refusal);
  if (device != nullptr && status.st_dev != *device) return EBUSY;

  // Trying rmdir first also finds bind mounts, which have their parent's device. The rounds are for late writers.
  constexpr int kRounds = 4;
  for (int round = 0; unlinkat(parent, name, AT_REMOVEDIR) != 0; ++round) {
    if ((errno != ENOTEMPTY && errno != EEXIST) || round == kRounds) return unless_gone(errno);
    if (const int failure = empty_folder(parent, name, status)) return failure;
  }
  return 0;
}

}  // namespace

int remove_tree(const std::string& path) {
  const std::string bare = path.substr(0, path.find_last_not_of('/') + 1);  // A final slash would follow a link.
  const std::string name = name_of(bare);
  if (name.empty() || name == "." || name == "..") return EINVAL;
  return remove_entry(AT_FDCWD, bare.c_str(), nullptr);
}

}  // namespace dlrun
