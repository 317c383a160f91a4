#pragma once

// Network file systems cache missing names and old sizes, NFS for up to a minute. These block.

#include <string>

#include "base/result.hpp"
#include "base/time.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

// Waits until this machine sees each of `files` under `base`, with its size unless that is kAnySize, prodding the cache
// meanwhile. Returns those still unseen after `limit`; it looks at least once.
Files await_visibility(const std::string& base, Files files, Milliseconds limit);

// Makes this machine forget what it has cached of `names` and of the folders above them.
void refresh_names(const std::string& base, const std::vector<std::string>& names);

// The folders and files in a leased output directory that have changed in the last `span`, and maybe a little
// before. Every folder is looked at, but for dlrun's own and committed checkpoints; of the files, only so many.
std::vector<std::string> list_recent_changes(const std::string& root, Milliseconds span);

// What another machine must find to be seeing `name` as it is here: that, and the first entries below it.
Files sample_tree(const std::string& base, const std::string& name);

// Checks the permissions of `root` and of its checkpoints, so that a job does not learn of them at its first save.
Result<> check_writable(const std::string& root);

// Checks that this node shares `root` with the lease's owner and can write there. It creates nothing where the
// directory is not shared, and leaves nothing. It waits some seconds on a local file system, and outwaits NFS
// elsewhere. An error says what is wrong without naming the node, so that the same fault on many nodes reads the same.
Result<> prove_shared(const std::string& root, const Owner& owner);
Result<> prove_shared(const std::string& root, const Owner& owner, Milliseconds limit);

// Whether `path`, or its nearest ancestor that exists, is on a disk or in the memory of this machine.
bool is_on_local_file_system(const std::string& path);

}  // namespace dlrun
