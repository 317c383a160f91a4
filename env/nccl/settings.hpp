#pragma once

#include <optional>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "base/time.hpp"

namespace dlrun::nccl {

struct Settings {
  std::optional<Milliseconds> timeout = 10 * kMinute;
  int ranks_per_root = 256;  // Above this, NCCL paces the connections to a root.
};

Result<Settings> read_settings(const Environment& environment);

}  // namespace dlrun::nccl
