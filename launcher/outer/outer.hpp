// The launcher that may have started dlrun itself.

#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "base/time.hpp"
#include "net/secret.hpp"
#include "protocol/join.hpp"

namespace dlrun {

struct OuterLauncher {
  std::string name;  // "srun", "mpirun" or "mpiexec".
  OuterTask task;
  std::string run;                 // The same in all its tasks, and in no others.
  std::vector<std::string> hosts;  // Only srun tells them.
};

// Absent unless this process is one of several tasks. Nor is a shell under srun --pty one, where a person types.
std::optional<OuterLauncher> find_outer_launcher(const Environment& environment);

// Unasked, Open MPI pins each task to a core or a socket, which all of a node's workers would then share.
void undo_default_binding(const Environment& environment);

// dlrun as a client of the launcher that started it: srun --mpi=pmix or pmi2, Open MPI's mpirun, Hydra's mpiexec.
// What it carries is not encrypted. So each task first sends a public key, and task 0 seals the secret for each.
// These calls block and reap, so make them before there is an event loop or a thread.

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
