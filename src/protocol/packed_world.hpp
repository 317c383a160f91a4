#pragma once

// Every node is told of all the others, so a plain list would make a job's traffic grow with the square of its size.
// Hosts with consecutive names, as clusters have them, are sent as a range.

#include "protocol/messages.hpp"

namespace dlrun {

PackedWorld pack_world(World world);
World unpack_world(PackedWorld packed);

}  // namespace dlrun
