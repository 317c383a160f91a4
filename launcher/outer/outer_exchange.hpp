#pragma once

// dlrun as a client of the launcher that started it: srun --mpi=pmix or pmi2, Open MPI's mpirun, Hydra's mpiexec.
// What it carries is not encrypted. So each task first sends a public key, and task 0 seals the secret for each.
// These calls block and reap, so make them before there is an event loop or a thread.

#include <functional>
#include <string>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "base/time.hpp"
#include "net/secret.hpp"

namespace dlrun {

struct OuterExchange {
  int rank = 0;
  int size = 0;
  std::string offer;
  Secret secret{};  // New, and the same in all tasks.
};

// Whether PMI_FD is an open socket, or there are PMIx's variables and a dlrun-pmix that runs. A worker of another dlrun
// has those too.
bool has_outer_exchange(const Environment& environment);

// Every task calls it once, and gets the bytes, up to 2 KiB, that `make_offer` gave on task 0. It finalises, so that
// the outer launcher is content, and closes PMI_FD.
Result<OuterExchange> exchange_with_outer(const Environment& environment,
                                          const std::function<std::string()>& make_offer, Milliseconds limit);

}  // namespace dlrun
