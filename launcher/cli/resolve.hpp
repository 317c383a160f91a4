#pragma once

#include <vector>

#include "base/result.hpp"
#include "cli/request.hpp"
#include "launch/launch.hpp"
#include "outer/outer.hpp"

namespace dlrun {

// Reads the files and variables that a request refers to, and decides the launch. Starts nothing.
Result<Launch> resolve_launch(const Request& request, const std::optional<OuterLauncher>& outer,
                              const Environment& environment, std::vector<Note>& notes);

}  // namespace dlrun
