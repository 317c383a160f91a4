#include "services/store_limits.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun::store {

std::string describe_size(std::size_t bytes) {
  constexpr std::size_t kStep = 1024;
  const char* unit = "bytes";
  for (const char* larger : {"KiB", "MiB", "GiB"}) {
    if (bytes == 0 || bytes % kStep != 0) break;
    bytes /= kStep;
    unit = larger;
  }
  return format("{} {}", bytes, unit);
}

Fault value_too_large(const std::string& key, std::size_t size, std::size_t limit) {
  return {Fault::Kind::kLargeValue, format("the value of {} would have {}; the limit is {}", quote(key),
                                           describe_size(size), describe_size(limit))};
}

Fault store_full(std::size_t limit) {
  return {Fault::Kind::kFull, format("the store would hold more than its limit of {}", describe_size(limit))};
}

}  // namespace dlrun::store
