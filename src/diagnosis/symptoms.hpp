#pragma once

#include <string>
#include <string_view>

#include "protocol/inspection.hpp"

namespace dlrun {

// `tail` is the end of a rank's stderr, and may begin in the middle of a line.
Symptom read_symptom(std::string_view tail);

// Advice for a known error among those lines; empty for any other.
std::string hint_for(const Symptom& symptom);

}  // namespace dlrun
