#pragma once

#include "base/result.hpp"
#include "cli/request.hpp"

namespace dlrun {

// Makes the paths of --container and --mount absolute, and chooses the runtime. Call it once the launch has its hosts.
Result<> choose_container(const Request& request, const Environment& environment, Launch& launch,
                          std::vector<Note>& notes);

}  // namespace dlrun
