// Tells the agent what a rank has changed.
#pragma once

#include "guard/contract.hpp"
#include "guard/place.hpp"

namespace dlrun::guard {

void report(Operation operation, Place& place);

}  // namespace dlrun::guard
