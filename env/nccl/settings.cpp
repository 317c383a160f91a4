#include "nccl/settings.hpp"

#include <climits>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun::nccl {

Result<Settings> read_settings(const Environment& environment) {
  Settings settings;
  if (const auto text = lookup(environment, "DLRUN_NCCL_TIMEOUT")) {
    settings.timeout = parse_duration(*text);
    if (*text != "none" && settings.timeout.value_or(0) == 0) {
      return Error{format("DLRUN_NCCL_TIMEOUT is {}", quote(*text)),
                   "give a time above 0, such as 90s or 20m, or none"};
    }
  }
  if (const auto text = lookup(environment, "DLRUN_NCCL_RANKS_PER_ROOT")) {
    const auto count = parse_in_range(*text, 1, INT_MAX);
    if (!count) return Error{format("DLRUN_NCCL_RANKS_PER_ROOT is {}", quote(*text)), "give a whole number above 0"};
    settings.ranks_per_root = *count;
  }
  // It fixes the id, so there can be only one.
  if (lookup(environment, "NCCL_COMM_ID")) settings.ranks_per_root = INT_MAX;
  return settings;
}

}  // namespace dlrun::nccl
