#pragma once

// System calls with every failure checked, for the rest of this folder. An int result is 0 or an errno value.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "checkpoints/records.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

// "cannot ACTION 'PATH': CAUSE", with a hint that fits the cause.
Error file_error(std::string_view action, std::string_view path, int failure);

// NFS says ESTALE of what another machine has removed.
bool is_gone(int failure);

// The call does not exist on this file system.
bool is_unsupported(int failure);

// Whether there is anything under this name, a link that leads nowhere included.
bool is_present(const std::string& path);

// ROOT/.dlrun/NAME.
std::string own_path(std::string_view root, std::string_view name);
inline constexpr std::string_view kMarkFolder = "open";
inline constexpr std::string_view kStagingFolder = "staging";

// Unlike list_directory, it tells an empty folder from one that cannot be read.
int list_folder(const std::string& path, std::vector<std::string>& names);

struct FolderEntry {
  std::string name;
  bool is_folder = false;  // And no link.
  bool is_link = false;
};

// The same with each name's kind, which most file systems tell without a look at the file.
int list_entries(const std::string& path, std::vector<FolderEntry>& entries);

// Opens close-on-exec. It does not wait for a FIFO's other end.
Descriptor open_file(const std::string& path, int flags);

// A file larger than `limit` is EFBIG; one that is not regular is EINVAL.
int read_file(const std::string& path, std::size_t limit, std::string& content);

enum class Durable { kNo, kYes };

// Opens with `flags`, writes from the start and closes. With O_EXCL, a file that cannot be completed is removed.
int write_file(const std::string& path, int flags, std::string_view content, Durable durable);

// Durably writes a record of fixed size in place, so that there is no moment at which a kill leaves the file empty.
int overwrite_record(const std::string& path, std::string_view record);

// Removes a name. It may be gone.
int remove_file(const std::string& path);

// Both succeed where the file system has no such call.
int sync_descriptor(int descriptor);
int sync_folder(const std::string& path);

// Like mkdir -p, and what it makes is durable.
Result<> make_folders(const std::string& path);

// Asks a network file system to look again at `folder` and at the way to it, so that it forgets missing names.
void refresh_folder(const std::string& folder);

// The same for one file or folder, without the way to it.
void refresh_entry(const std::string& path);

// NFS and FUSE keep a removed file under such a name for as long as it is open.
bool is_placeholder(std::string_view name);

// Whether such files are why `path` could not be removed, with this errno value.
bool is_held_by_open_files(const std::string& path, int failure);

// Flushes a file that someone else wrote, and gives its size. Returns 0 or an errno value.
int sync_file(const std::string& path, std::int64_t& size);

// Flushes `folder` and the regular files and folders in it, and follows no link in it. Returns the files, sorted by
// path. What goes meanwhile, such as another rank's temporary file, is left out.
Result<Files> sync_tree(const std::string& folder);

}  // namespace dlrun
