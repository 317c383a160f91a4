#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/result.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

// What %t stands for.
std::string local_stamp(std::int64_t time);

// Turns --output-dir into an absolute path without a final slash: %j is `job`, %t is `start_time` as local
// 20260131-235959, %% is %. Another % is an error. `directory` is the base of a relative pattern, and is not expanded.
//
// A requeued job takes the %t of a directory that it noted under a lower restart count: one with the same command if
// there is one, and the oldest of them, as its script runs again from the top.
Result<std::string> resolve_output_directory(const std::string& pattern, const std::string& directory,
                                             const std::string& job, std::int64_t start_time,
                                             const std::optional<SlurmRun>& slurm);

// Fails if `root`, or its checkpoints, would be made on an empty mount point that /etc/fstab lists and nothing is
// mounted on.
Result<> check_mounted(const std::string& root);

// Only with the lease.
Result<> note_slurm_run(const std::string& root, const SlurmRun& run);

// Notes that a Slurm job has a checkpoint, so that after a requeue it does not take a directory that has lost its
// checkpoints for a fresh one. One note is in the directory and one in `run.state_file`, since either may be missing.

// It does what it can: the home directory may be read-only on a node.
void note_progress(const std::string& root, const SlurmRun& run);

// Whether the job had a checkpoint before it was last requeued.
bool had_progress(const std::string& root, const SlurmRun& run);

}  // namespace dlrun
