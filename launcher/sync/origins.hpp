// Which copy stands for which folder of the launching host. A folder keeps its copy, and so its checkpoints, when it is
// moved or renamed within a file system. A folder that takes another's place gets that one's.
#pragma once

#include <string>

#include "base/result.hpp"

namespace dlrun::snapshot {

// In the folder of the copies. It outlasts the stores, as the written files do. A file for each copy has its folder's
// identity and path, and a file for each identity has the copy's name.
inline constexpr const char* kOrigins = ".origins";

// The path of the copy in `copies`. `folder` is a real path. It writes nothing.
std::string find_copy(const std::string& copies, const std::string& folder);

// Call it at each launch.
Result<> note_origin(const std::string& copy, const std::string& folder);

}  // namespace dlrun::snapshot
