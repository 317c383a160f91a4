#pragma once

#include <string>
#include <string_view>

namespace dlrun {

// The journal in at most `size` bytes, unless the bare facts of its attempts take more. The time account stays the
// same. Minor events go first, the older ones sooner, and then the details of the oldest attempts.
std::string thin_out(std::string_view journal, std::size_t size);

}  // namespace dlrun
