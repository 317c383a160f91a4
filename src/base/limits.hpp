#pragma once

#include <cstddef>
#include <cstdint>

namespace dlrun {

inline constexpr int kMaxHosts = 65536;
inline constexpr int kMaxWorkersPerNode = 16384;
inline constexpr int kMaxRanks = 1 << 20;
inline constexpr std::size_t kMaxInputFileBytes = std::size_t{16} << 20;

// One limit of getrlimit(2).
struct ResourceLimit {
  int resource = 0;
  std::uint64_t soft = 0;
  std::uint64_t hard = 0;
};

}  // namespace dlrun
