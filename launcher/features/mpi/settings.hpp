#pragma once

#include <string>

#include "workers/feature.hpp"

namespace dlrun {

// The same on every node, and different for each attempt.
std::string world_name(const NodeContext& context);

// What mpirun would tell the MPI libraries of this node. It makes the folder for their shared memory.
Environment prepare_mpi_defaults(const NodeContext& context);

// The variables that keep Open MPI and UCX to this interface, unless the user or the site has chosen for them in a
// file. This reads those files, and may block.
Environment choose_mpi_interfaces(const Environment& environment, const std::string& interface);

}  // namespace dlrun
