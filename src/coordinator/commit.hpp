#pragma once

#include <cstdint>
#include <string>

#include "base/time.hpp"

namespace dlrun {

// A checkpoint has been saved through dlrun.
struct Commit {
  std::string path;
  std::int64_t step = 0;
  Milliseconds duration = 0;  // Since the last rank came to the save.
};

}  // namespace dlrun
