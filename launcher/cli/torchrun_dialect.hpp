#pragma once

// What torchrun does besides reading its flags one by one.

#include "base/result.hpp"
#include "cli/draft.hpp"

namespace dlrun {

// PET_NNODES and its kin stand in for the flags that the command line lacks.
Result<> read_torchrun_variables(Draft& draft);

// Applies the rules between flags. Where torchrun's habits and dlrun's differ, only a command line with a flag that
// is torchrun's alone gets torchrun's.
Result<> settle_torchrun(Draft& draft);

}  // namespace dlrun
