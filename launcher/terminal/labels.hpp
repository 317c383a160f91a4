// What goes before the lines of a rank's output.
#pragma once

#include <string>

#include "launch/launch.hpp"
#include "terminal/line_mixer.hpp"

namespace dlrun {

// Empty if the lines of this attempt have no label.
LineMixer::Labeller make_labeller(OutputStyle style, AttemptStarted attempt);

// That of --timestamp.
std::string present_stamp();

}  // namespace dlrun
