#pragma once

// Notes that a Slurm job has a checkpoint, so that after a requeue it does not take a directory that has lost its
// checkpoints for a fresh one. One note is in the directory and one in `run.state_file`, since either may be missing.

#include <string>

#include "checkpoints/records.hpp"

namespace dlrun {

// It does what it can: the home directory may be read-only on a node.
void note_progress(const std::string& root, const SlurmRun& run);

// Whether the job had a checkpoint before it was last requeued.
bool had_progress(const std::string& root, const SlurmRun& run);

}  // namespace dlrun
