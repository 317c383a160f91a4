// Turns the launching host's paths in a job into those of a node's copy.
#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "protocol/spec.hpp"

namespace dlrun::snapshot {

// For the job's directories, and for absolute paths into the synced directory in its commands and variables. A path
// that the snapshot leaves out stays if only the node's own directory has it, as may be so for data or an environment.
// Returns those of them that the program's command or PYTHONPATH names. It may block.
std::vector<std::string> relocate(JobSpec& job, const std::string& copy);

// If the error comes of running in a copy, as when the snapshot has left a file out, its hint says so.
void explain_failure(const JobSpec& job, Error& error);

}  // namespace dlrun::snapshot
