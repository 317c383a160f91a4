// The copy of dlrun for a node that has none. The node's side begins in remote_command.cpp, and goes on in
// agent/staged_copy.hpp.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace dlrun {

struct PackedFiles {
  std::string files;   // One after another.
  std::string script;  // It knows their names, sizes and hash.
};
using StagedFiles = std::shared_ptr<const PackedFiles>;

// Reads the files on a thread, unless an earlier parcel is still in use. Calls back on the loop, possibly at once.
void pack_staged_files(std::function<void(const StagedFiles&)> on_packed);

// The line that has a waiting shell unpack the files and become the agent. `open` is shell code that puts them on
// descriptor 3.
std::string unpack_line(const PackedFiles& packed, std::string_view open);

}  // namespace dlrun
