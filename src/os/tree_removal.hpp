#pragma once

#include <string>

namespace dlrun {

// Like rm -rf, but it also opens up read-only folders. It follows no link and enters no other mount. What is gone
// already, or goes meanwhile, is fine. Returns 0 or the first errno value.
int remove_tree(const std::string& path);

}  // namespace dlrun
