#pragma once

#include <string>

namespace dlrun {

// The scripts in completions/ read this text. An option's line begins with two spaces, and two more end its usage.
std::string help_text(bool with_peers);

}  // namespace dlrun
