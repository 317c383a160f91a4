#pragma once

// Files that appear whole or not at all. These block. Each `name` comes from normalise_name, and may not lead out of
// `root`, into .dlrun or into a checkpoint by way of a link. A link in its last place is replaced or removed itself.

#include <string>

#include "base/result.hpp"

namespace dlrun {

// Returns where to write: a path that does not exist yet, with the name's last part, in a new folder in .dlrun/staging.
Result<std::string> stage_publication(const std::string& root, const std::string& name);

// Makes the staged file or directory durable, and puts it in place in one step. The staging folder goes either way.
// Where two names cannot be exchanged, as on NFS, a directory that is replaced is absent for a moment.
Result<> install_publication(const std::string& root, const std::string& name, const std::string& staged);

void discard_publication(const std::string& staged);

// Removes what killed processes left in .dlrun/staging. A directory that a killed process had moved aside
// to replace it is put back. Only with the lease.
void clear_staging(const std::string& root);

// Removes a file or a tree. It may be gone, or be removed by others at the same time.
Result<> remove_published(const std::string& root, const std::string& name);

}  // namespace dlrun
