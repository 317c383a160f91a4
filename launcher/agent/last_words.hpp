#pragma once

#include "agent/clients.hpp"
#include "agent/worker_output.hpp"

namespace dlrun {

// What a rank's output shows of how it fares. Unless it `has_exited` by its own will, an exception does not count if
// the rank has gone on since.
Symptom read_last_words(int rank, bool has_exited, WorkerOutput& output, const Clients& clients);

}  // namespace dlrun
