#include "os/tree_removal.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <vector>

#include "os/paths.hpp"

namespace dlrun {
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
