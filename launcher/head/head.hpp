#pragma once

#include <string>

namespace dlrun {

// The main function of a head step's task; see head_step.hpp. It takes the job from the terminal at `address`, and
// guards the launcher.
int run_head(const std::string& address);

}  // namespace dlrun
