#include "output/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/records.hpp"
#include "os/paths.hpp"
#include "output/threads.hpp"

namespace dlrun {
namespace {

const char* hint_for(int failure) {
  switch (failure) {
    case ENOSPC:
      return "free some space or inodes there (df -h, df -i)";
    case EDQUOT:
      return "your quota there is used up: remove some files";
    case EROFS:
      return "choose a directory on a file system that is mounted for writing";
    case EACCES:
    case EPERM:
      return "check the owner and permissions of that path and of the folders above it";
    case EMFILE:
    case ENFILE:
      return "too many files are open: raise the limit with ulimit -n";
    case ENOENT:
    case ESTALE:
      return "check the path, and that nothing else moves or removes files there";
    case ENOTDIR:
    case EISDIR:
    case EEXIST:
    case ELOOP:
      return "something else has that name, or the name of a folder above it: move it, or choose another name";
    case ENAMETOOLONG:
      return "choose a shorter name";
    case EBUSY:
    case ENOTEMPTY:
      return "a program still uses files there, or a file system is mounted there";
    case EFBIG:
      return "check the limit on file sizes (ulimit -f)";
    default:
      return "the file system may be failing or unreachable: check it, then try again";
  }
}

int open_retrying(const std::string& path, int flags) {
  return static_cast<int>(TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666)));
}

}  // namespace

Error file_error(std::string_view action, std::string_view path, int failure) {
  return {format("cannot {} {}: {}", action, quote(path), error_text(failure)), hint_for(failure)};
}

bool is_gone(int failure) { return failure == ENOENT || failure == ESTALE; }

bool is_unsupported(int failure) { return failure == EINVAL || failure == ENOSYS || failure == EOPNOTSUPP; }

bool is_present(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

std::string own_path(std::string_view root, std::string_view name) {
  return resolve_path(root, format("{}/{}", kOwnFolder, name));
}

int list_entries(const std::string& path, std::vector<FolderEntry>& entries) {
  entries.clear();
  DIR* folder = opendir(path.c_str());
  if (folder == nullptr) return errno;
  for (errno = 0; const dirent* entry = readdir(folder); errno = 0) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    struct stat status {};
    if (entry->d_type == DT_UNKNOWN) fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW);
    entries.push_back({std::string(name), entry->d_type == DT_DIR || S_ISDIR(status.st_mode),
                       entry->d_type == DT_LNK || S_ISLNK(status.st_mode)});
  }
  const int failure = errno;
  closedir(folder);
  return failure;
}

int list_folder(const std::string& path, std::vector<std::string>& names) {
  std::vector<FolderEntry> entries;
  const int failure = list_entries(path, entries);
  names.clear();
  for (auto& entry : entries) names.push_back(std::move(entry.name));
  return failure;
}

Descriptor open_file(const std::string& path, int flags) { return Descriptor(open_retrying(path, flags)); }

int read_file(const std::string& path, std::size_t limit, std::string& content) {
  content.clear();
  const Descriptor file = open_file(path, O_RDONLY);
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return errno;
  if (!S_ISREG(status.st_mode)) return S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
  if (static_cast<std::size_t>(status.st_size) > limit) return EFBIG;

  // The size is only a guess, as the file may be growing.
  std::string buffer(static_cast<std::size_t>(status.st_size) + 1, '\0');
  std::size_t filled = 0;
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), &buffer[filled], buffer.size() - filled))) {
    if (count < 0) return errno;
    filled += static_cast<std::size_t>(count);
    if (filled > limit) return EFBIG;
    if (filled == buffer.size()) buffer.resize(2 * filled);
  }
  buffer.resize(filled);
  content = std::move(buffer);
  return 0;
}

int write_file(const std::string& path, int flags, std::string_view content, Durable durable) {
  const int file = open_retrying(path, flags | O_WRONLY);
  if (file < 0) return errno;
  int failure = write_all(file, content);
  if (failure == 0 && durable == Durable::kYes) failure = sync_descriptor(file);
  if (close(file) != 0 && failure == 0 && errno != EINTR) failure = errno;  // NFS reports a full disk here.
  if (failure != 0 && (flags & O_EXCL) != 0) unlink(path.c_str());
  return failure;
}

int overwrite_record(const std::string& path, std::string_view record) {
  int failure = write_file(path, O_CREAT, record, Durable::kYes);
  if (is_unsupported(failure) || failure == EPERM) {  // Object stores only replace whole files.
    failure = write_file(path, O_CREAT | O_TRUNC, record, Durable::kYes);
  }
  return failure != 0 ? failure : sync_folder(parent_of(path));
}

int remove_file(const std::string& path) {
  if (unlink(path.c_str()) == 0) return 0;
  const int failure = errno;
  return is_gone(failure) || failure == ENOTDIR ? 0 : failure;
}

int sync_descriptor(int descriptor) {
  return TEMP_FAILURE_RETRY(fsync(descriptor)) == 0 || is_unsupported(errno) ? 0 : errno;
}

int sync_folder(const std::string& path) {
  const Descriptor folder = open_file(path, O_RDONLY | O_DIRECTORY);
  if (!folder) return errno == EACCES ? 0 : errno;  // One that may be written but not read cannot be flushed.
  const int failure = sync_descriptor(folder.get());
  return failure == EBADF || failure == EISDIR ? 0 : failure;  // Other ways to say that folders have no fsync.
}

Result<> make_folders(const std::string& path) {
  const int problem = check_directory(path, F_OK);
  if (problem == 0) return Done{};
  const std::string parent = parent_of(path);
  if (is_gone(problem) && parent != path) {
    if (auto made = make_folders(parent); !made) return made;
  }
  if (mkdir(path.c_str(), 0777) != 0) {
    const int failure = errno;
    refresh_folder(parent);
    if (check_directory(path, F_OK) != 0) return file_error("make the folder", path, failure);
  }
  if (const int failure = sync_folder(parent)) return file_error("flush the folder", parent, failure);
  return Done{};
}

void refresh_folder(const std::string& folder) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    refresh_entry(folder.substr(0, end));
  }
}

void refresh_entry(const std::string& path) {
  // NFS asks the server about a folder whenever it is opened, and drops the missing names if it has changed.
  [[maybe_unused]] const Descriptor opened = open_file(path, O_RDONLY | O_DIRECTORY);
  struct statx status {};
  statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC | (opened ? 0 : AT_SYMLINK_NOFOLLOW), STATX_MTIME | STATX_SIZE,
        &status);
}

namespace {

// Flushes mostly wait, and a journal serves those that arrive together with one commit.
constexpr std::size_t kFlushesAtOnce = 16;

struct Item {
  std::string path;  // Relative. A folder's is empty or ends with a slash.
  bool is_folder = false;
  std::int64_t size = 0;
  int failure = 0;
};

Result<std::vector<Item>> list_tree(const std::string& top) {
  std::vector<Item> items = {{.is_folder = true}};
  std::vector<std::string> names;
  for (std::size_t next = 0; next < items.size(); ++next) {
    if (!items[next].is_folder) continue;
    const std::string prefix = items[next].path;
    const std::string folder = next == 0 ? top : resolve_path(top, prefix);
    const int failure = list_folder(folder, names);
    if (failure != 0 && (next == 0 || !is_gone(failure))) return file_error("list", folder, failure);
    for (const auto& name : names) {
      const std::string path = resolve_path(folder, name);
      struct stat status {};
      if (lstat(path.c_str(), &status) != 0 && !is_gone(errno)) return file_error("look at", path, errno);
      if (S_ISDIR(status.st_mode)) items.push_back({prefix + name + '/', true});
      if (S_ISREG(status.st_mode) && !is_placeholder(name)) items.push_back({prefix + name});
    }
  }
  return items;
}

}  // namespace

bool is_placeholder(std::string_view name) {
  const auto is_hex_after = [&](std::string_view prefix) {
    constexpr std::size_t kLeastDigits = 16;
    return name.starts_with(prefix) && name.size() >= prefix.size() + kLeastDigits &&
           name.find_first_not_of("0123456789abcdef", prefix.size()) == std::string_view::npos;
  };
  return is_hex_after(".nfs") || is_hex_after(".fuse_hidden");
}

bool is_held_by_open_files(const std::string& path, int failure) {
  if (failure != EBUSY && failure != ENOTEMPTY && failure != EEXIST) return false;
  std::vector<FolderEntry> entries;
  list_entries(path, entries);
  return std::ranges::any_of(entries, [&](const FolderEntry& entry) {
    return entry.is_folder ? is_held_by_open_files(resolve_path(path, entry.name), failure)
                           : is_placeholder(entry.name);
  });
}

int sync_file(const std::string& path, std::int64_t& size) {
  Descriptor file = open_file(path, O_RDONLY);
  if (!file && errno == EACCES) file = open_file(path, O_WRONLY);
  if (!file) return errno;
  if (const int failure = sync_descriptor(file.get())) return failure;
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return errno;
  size = status.st_size;
  return 0;
}

Result<Files> sync_tree(const std::string& folder) {
  auto items = list_tree(folder);
  if (!items) return items.error();
  run_in_parallel(items->size(), kFlushesAtOnce, [&](std::size_t index) {
    Item& item = (*items)[index];
    const std::string path = resolve_path(folder, item.path);
    item.failure = item.is_folder ? sync_folder(path) : sync_file(path, item.size);
  });

  Files files;
  for (auto& item : *items) {
    if (item.failure != 0) {
      const std::string path = resolve_path(folder, item.path);
      if (is_gone(item.failure) && !item.path.empty() && !is_present(path)) continue;
      return file_error("flush", path, item.failure);
    }
    if (!item.is_folder) files.push_back({std::move(item.path), item.size});
  }
  std::sort(files.begin(), files.end(), [](const auto& left, const auto& right) { return left.path < right.path; });
  return files;
}

}  // namespace dlrun
