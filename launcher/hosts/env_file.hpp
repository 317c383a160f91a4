#pragma once

#include <string>

#include "base/environment.hpp"
#include "base/result.hpp"

namespace dlrun {

// Reads a dotenv file, without expanding variables. An error gives the line but never shows any of the file's text:
// even what looks like a name may be a piece of a secret that lost its quotes.
Result<Environment> read_env_file(const std::string& path);

}  // namespace dlrun
