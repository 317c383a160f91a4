#pragma once

#include "features/mpi/program/parent.hpp"

namespace dlrun {

// Exchanges data with the other tasks of the PMIx server that the environment names.
//
//   every rank:  receives one field, its request
//   rank 0:      sends "gathered" and all the requests, encoded as fields; receives one field, the answer
//   every rank:  finalises, and sends "done" and rank 0's answer
void run_client(Parent& parent);

}  // namespace dlrun
