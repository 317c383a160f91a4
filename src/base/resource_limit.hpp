#pragma once

#include <cstdint>

namespace dlrun {

// One limit of getrlimit(2).
struct ResourceLimit {
  int resource = 0;
  std::uint64_t soft = 0;
  std::uint64_t hard = 0;
};

}  // namespace dlrun
