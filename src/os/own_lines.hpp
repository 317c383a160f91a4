// The form of all that dlrun and its tools say on stderr.
#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"

namespace dlrun {

enum class Tone { kPlain, kWarning, kError };

// Begins each line with "PROGRAM: " and makes it printable, whatever the text was built from. If stderr is a terminal
// that takes colour, the first line's prefix shows the tone, and "hint:" stands out.
std::string lines_of(std::string_view program, std::string_view text, Tone tone = Tone::kPlain);
std::string lines_of(std::string_view program, const Error& error);

// The text of those lines.
std::string with_hint(const Error& error);

}  // namespace dlrun
