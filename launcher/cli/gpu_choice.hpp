#pragma once

#include "cli/request.hpp"
#include "head/launch.hpp"

namespace dlrun {

// Keeps the job to the GPUs that the user's mask or step has of Slurm's grant, and settles how it gets on with the
// user's other runs. Call it once the hosts are chosen.
Result<> settle_gpus(const Request& request, const Environment& environment, Launch& launch, std::vector<Note>& notes);

}  // namespace dlrun
