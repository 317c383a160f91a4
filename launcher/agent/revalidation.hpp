#pragma once

#include <string>

namespace dlrun {

// For up to a minute, NFS answers from its cache that a file is missing or not executable, whatever another host has
// done since. Opening makes it ask the server, so this opens the file and every folder on the way to it. It may block.
void revalidate(const std::string& absolute_path);

}  // namespace dlrun
