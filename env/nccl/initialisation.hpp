#pragma once

#include <string>

#include "client/backend.hpp"
#include "nccl/library.hpp"

namespace dlrun::nccl {

struct Initialisation {
  Library library;
  int device = 0;
  int ranks = 1;
  int rank = 0;
  std::string ids;
  std::string config;
};

// Runs NCCL's own initialisation, and returns the ready communicator.
//
// NCCL has no time limit, and a blocking initialisation cannot be cancelled. A non-blocking one can, but would make
// every later call on the communicator non-blocking too. So it runs on a thread that can be left behind: that thread
// owns all that NCCL was given, and aborts the communicator should one still come.
client::Outcome<void*> initialise(Initialisation initialisation, client::Timeout timeout);

}  // namespace dlrun::nccl
