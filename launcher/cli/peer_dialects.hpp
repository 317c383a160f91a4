#pragma once

// What the peers do besides reading their flags one by one.

#include "base/result.hpp"
#include "cli/draft.hpp"

namespace dlrun {

// PET_NNODES and its kin stand in for the flags that the command line lacks.
Result<> read_torchrun_variables(Draft& draft);

// These apply the rules between flags. Where a peer's habits and dlrun's differ, only a command line with a flag that
// is the peer's alone gets the peer's.
Result<> settle_torchrun(Draft& draft);
Result<> settle_mpirun(Draft& draft);
Result<> settle_srun(Draft& draft);

// Scripts written for mpirun or srun choose their own MASTER_PORT, and expect rank 0 to serve it.
inline void leave_store_to_rank0(Draft& draft) {
  if (!draft.given.contains("--store") && !draft.speaks(Dialect::kTorchrun)) draft.frameworks.hosts_store = false;
}

}  // namespace dlrun
