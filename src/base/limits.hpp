#pragma once

#include <cstddef>

namespace dlrun {

inline constexpr int kMaxHosts = 65536;
inline constexpr int kMaxWorkersPerNode = 16384;
inline constexpr int kMaxRanks = 1 << 20;
inline constexpr std::size_t kMaxInputFileBytes = std::size_t{16} << 20;

}  // namespace dlrun
