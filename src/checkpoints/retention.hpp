#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

struct KeepBest {
  int count = 0;
  std::string metric;
  bool highest = false;
};

// With neither rule, everything is kept.
struct Retention {
  std::optional<int> last;
  std::optional<KeepBest> best;
};

// Reads "N:METRIC:min|max". METRIC may hold colons.
std::optional<KeepBest> parse_keep_best(std::string_view text);

// A number that the next save's sequence must exceed. It leaves room for checkpoints whose manifests cannot be read
// now, so that one which is repaired later does not pass for newer than the work done since.
std::int64_t last_sequence_of(const std::vector<Found>& checkpoints);

// What to do about a full disk, for a job that keeps `kept` checkpoints of `bytes` each.
std::string advise_on_full_disk(const Retention& retention, std::int64_t kept, std::int64_t bytes);

// The names that no rule keeps. The newest and `in_use` always stay. NaN is never among the best, and of equal values
// the newer is. With only the best rule, a checkpoint that lacks the metric stays. While none has it, all stay, since
// the name may be mistyped.
//
// A suspect takes no place from a sounder checkpoint, and stays while its step is ahead of the newest's. The fallback
// stays, and so do adopted checkpoints and those of any run but the newest's.
std::vector<std::string> choose_expired(const std::vector<Committed>& checkpoints, const Retention& retention,
                                        std::string_view in_use);

}  // namespace dlrun
