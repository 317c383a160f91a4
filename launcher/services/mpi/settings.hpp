#pragma once

#include <string>

#include "services/service.hpp"

namespace dlrun {

// The same on every node, and different for each attempt.
std::string world_name(const Venue& venue);

// What mpirun would tell the MPI libraries of this node. It makes the folder for their shared memory.
Environment prepare_mpi_defaults(const Venue& venue);

// Whether the user or the site has chosen the interfaces of Open MPI's TCP transport, in a variable or a file. Given
// both a list to use and one to avoid, it would use none. This reads files, and may block.
bool has_open_mpi_interfaces(const Environment& environment);

}  // namespace dlrun
