#pragma once

#include <string_view>

#include "base/result.hpp"

namespace dlrun::out {

// "dlrun-out: " and a line, on stderr.
void tell(std::string_view message);

// Both return the exit status. `print` writes to stdout, and reports its own failure.
int report(const Error& error);
int print(std::string_view text);

}  // namespace dlrun::out
