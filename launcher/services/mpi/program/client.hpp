#pragma once

#include "services/mpi/program/parent.hpp"

namespace dlrun {

// Receives one field, which on rank 0 is the offer. Once it has fenced with the other tasks of the PMIx server that
// the environment names, and finalised, it sends "done", the number of tasks, and rank 0's offer.
void run_client(Parent& parent);

}  // namespace dlrun
