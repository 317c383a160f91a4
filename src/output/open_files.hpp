#pragma once

#include <string>
#include <vector>

namespace dlrun {

// The files under `folder` that a descendant of this process has open for writing: relative, sorted, each once.
// A mapping whose descriptor was closed is not seen.
std::vector<std::string> files_open_for_writing(const std::string& folder);

// Whether one of them has any file under `folder` open or mapped.
bool is_in_use(const std::string& folder);

}  // namespace dlrun
