#include "output/visibility.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"
#include "output/lease.hpp"
#include "output/threads.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kLocalWait = 2 * kSecond;
constexpr Milliseconds kNetworkWait = 65 * kSecond;  // NFS trusts what it knows of a folder for 60 s by default.

bool is_seen(const std::string& base, const FileEntry& file) {
  const std::string path = resolve_path(base, file.path);
  if (file.size == kAnySize) return is_present(path);
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size == file.size;
}

void refresh(const std::string& base, const Files& files) {
  std::set<std::string> folders;
  for (const auto& file : files) {
    const std::string path = resolve_path(base, file.path);
    if (const auto [folder, is_new] = folders.insert(parent_of(path)); is_new) refresh_folder(*folder);
    if (check_file(path, R_OK) == 0) open_file(path, O_RDONLY);  // Opening fetches the size anew.
  }
}

bool sees_lease_of(const std::string& root, const Owner& owner) {
  const auto leases = read_leases(lease_folder(root));
  return leases && std::any_of(leases->begin(), leases->end(), [&](const auto& lease) {
           const auto record = decode_lease(lease.second);
           return record && record->owner.job == owner.job && record->owner.agent == owner.agent;
         });
}

// A little before now by the file server's clock, which may differ from this machine's: when the lease was last
// renewed.
std::time_t file_system_time(const std::string& root) {
  std::time_t newest = 0;
  for (const auto& name : list_directory(lease_folder(root))) {
    const std::string path = resolve_path(lease_folder(root), name);
    refresh_entry(path);
    struct stat status {};
    if (lstat(path.c_str(), &status) == 0) newest = std::max(newest, status.st_ctime);
  }
  return newest;
}

}  // namespace

Files await_visibility(const std::string& base, Files files, Milliseconds limit) {
  const auto drop_seen = [&] {
    std::erase_if(files, [&](const FileEntry& file) { return is_seen(base, file); });
    return files.empty();
  };
  if (drop_seen()) return files;
  Backoff backoff(limit);
  do {
    refresh(base, files);
  } while (!drop_seen() && backoff.wait());
  return files;
}

void refresh_names(const std::string& base, const std::vector<std::string>& names) {
  if (names.empty()) return;
  std::set<std::string_view> paths;  // A folder sorts before what is in it.
  for (const std::string_view name : names) {
    for (std::size_t end = 0; end != name.npos;) paths.insert(name.substr(0, end = name.find('/', end + 1)));
  }
  refresh_folder(base);
  for (const auto path : paths) refresh_entry(resolve_path(base, path));
}

std::vector<std::string> list_recent_changes(const std::string& root, Milliseconds span) {
  constexpr std::time_t kSlack = 30;  // For the time that the request took to get here.
  constexpr std::size_t kMostFiles = 20'000;
  const std::time_t since = file_system_time(root) - span / kSecond - kSlack;
  const auto is_recent = [&](const std::string& name) {
    struct stat status {};
    return lstat(resolve_path(root, name).c_str(), &status) == 0 && status.st_ctime >= since;
  };

  std::vector<std::string> changes;
  std::vector<std::string> files;
  std::vector<FolderEntry> entries;
  for (std::deque<std::string> folders = {""}; !folders.empty(); folders.pop_front()) {
    list_entries(resolve_path(root, folders.front()), entries);
    for (const auto& entry : entries) {
      const std::string name = folders.front() + entry.name;
      const bool is_committed = name == checkpoint_path(entry.name) && is_checkpoint_name(entry.name) &&
                                !is_present(resolve_path(own_path(root, kMarkFolder), entry.name));
      if (name == kOwnFolder || is_committed) continue;
      const bool is_folder = entry.is_folder || name == kCheckpointFolder;  // That one may be a link.
      if (is_folder) folders.push_back(name + '/');
      if (is_folder && (!entry.is_folder || is_recent(name))) changes.push_back(name);
      if (!is_folder && files.size() < kMostFiles) files.push_back(name);
    }
  }
  std::ranges::copy_if(files, std::back_inserter(changes), is_recent);
  return changes;
}

Files sample_tree(const std::string& base, const std::string& name) {
  constexpr std::size_t kMostEntries = 64;
  Files files = {{name}};
  for (std::size_t next = 0; next < files.size(); ++next) {
    const std::string path = resolve_path(base, files[next].path);
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0) continue;
    if (S_ISREG(status.st_mode)) files[next].size = status.st_size;
    if (!S_ISDIR(status.st_mode) || files.size() == kMostEntries) continue;
    for (const auto& entry : list_directory(path)) {
      if (files.size() < kMostEntries) files.push_back({files[next].path + '/' + entry});
    }
  }
  return files;
}

Result<> check_writable(const std::string& root) {
  if (const int failure = check_directory(root, W_OK | X_OK)) {
    return file_error("write in the output directory", root, failure);
  }
  const std::string checkpoints = resolve_path(root, kCheckpointFolder);
  const int failure = check_directory(checkpoints, W_OK | X_OK);
  if (failure == EACCES || failure == EPERM || failure == EROFS) return file_error("write in", checkpoints, failure);
  return Done{};
}

Result<> prove_shared(const std::string& root, const Owner& owner) {
  return prove_shared(root, owner, is_on_local_file_system(root) ? kLocalWait : kNetworkWait);
}

Result<> prove_shared(const std::string& root, const Owner& owner, Milliseconds limit) {
  const std::string folder = lease_folder(root);
  Backoff backoff(limit);
  for (bool refreshed = false; !sees_lease_of(root, owner); refreshed = true) {
    const int problem = check_directory(root, X_OK);
    if (problem != 0 && !is_gone(problem)) return file_error("open the output directory", root, problem);
    if (refreshed && !backoff.wait()) {
      if (const auto leases = read_leases(folder); !leases) return leases.error();
      return Error{format("the output directory {} {}", quote(root),
                          problem != 0 ? "does not exist there, so it is not shared"
                                       : "is another directory there, so it is not shared"),
                   "choose a directory on a file system that every node mounts, or give --output-per-node"};
    }
    refresh_folder(folder);
  }

  if (auto writable = check_writable(root); !writable) return writable;
  // One byte, as an empty file would fit on a full disk.
  const std::string probe = resolve_path(folder, std::string(kProbePrefix) + random_name());
  int failure = write_file(probe, O_CREAT | O_EXCL, "\n", Durable::kNo);
  if (failure == 0) failure = remove_file(probe);
  if (failure != 0) return file_error("write in the output directory", root, failure);
  return Done{};
}

bool is_on_local_file_system(const std::string& path) {
  static constexpr std::array<std::uint32_t, 13> kLocal = {
      0x0000ef53,  // ext2, ext3, ext4
      0x58465342,  // XFS
      0x9123683e,  // Btrfs
      0x2fc12fc1,  // ZFS
      0xf2f52010,  // F2FS
      0xca451a4e,  // bcachefs
      0x01021994,  // tmpfs
      0x858458f6,  // ramfs
      0x794c7630,  // overlayfs
      0x73717368,  // SquashFS
      0xe0f5e1e2,  // EROFS
      0x00004d44,  // FAT
      0x2011bab0,  // exFAT
  };
  struct statfs status {};
  for (std::string nearest = path; statfs(nearest.c_str(), &status) != 0; nearest = parent_of(nearest)) {
    if (nearest == parent_of(nearest)) return false;
  }
  return std::find(kLocal.begin(), kLocal.end(), static_cast<std::uint32_t>(status.f_type)) != kLocal.end();
}

}  // namespace dlrun
