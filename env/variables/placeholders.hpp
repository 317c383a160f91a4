#pragma once

// --expand. Any other text in braces stays as it is, so JSON and shell code pass through.

#include <string>
#include <string_view>
#include <vector>

#include "variables/ranks.hpp"

namespace dlrun {

// False without --expand.
bool uses_placeholder(const Program& program, std::string_view placeholder);

// The program's arguments for one worker.
std::vector<std::string> expand_arguments(const Seat& seat);

}  // namespace dlrun
