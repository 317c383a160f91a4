// Tells the agent what a rank has changed.
#pragma once

#include "write_guard/contract.hpp"
#include "write_guard/place.hpp"

namespace dlrun::guard {

void report(Operation operation, Place& place);

}  // namespace dlrun::guard
