// The launcher that may have started dlrun itself.
#pragma once

#include <optional>
#include <string>

#include "base/environment.hpp"
#include "protocol/enrolment.hpp"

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

}  // namespace dlrun
