#include "output/flushing.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "os/paths.hpp"
#include "output/files.hpp"
#include "output/threads.hpp"

namespace dlrun {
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
