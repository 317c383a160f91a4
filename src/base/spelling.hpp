#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

// "did you mean --label?", if `typed` is the start of a known word or a slip or two away from one. The earlier of two
// equally near words wins.
std::optional<std::string> suggest(std::string_view typed, const std::vector<std::string_view>& known);

}  // namespace dlrun
