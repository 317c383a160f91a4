#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "cli/request.hpp"

namespace dlrun {

// `words` follow the program's name. Options end at PROGRAM, and all that follows is kept byte for byte.
Result<Request> parse_command_line(const std::vector<std::string>& words);

// The scripts in completions/ read this text. An option's line begins with two spaces, and two more end its usage.
std::string help_text(bool with_peers);

}  // namespace dlrun
