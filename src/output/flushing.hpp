#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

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
