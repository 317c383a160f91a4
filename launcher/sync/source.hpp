// The launching host's part of --sync.
#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "os/descriptor.hpp"
#include "protocol/spec.hpp"
#include "sync/requeue.hpp"

namespace dlrun::snapshot {

// Decides which copy stands for the directory that the user has `typed` in `working`, and makes job.directory its
// counterpart there. One that the user has given by an absolute path outside that directory stays.
Result<> place_job(const std::string& typed, const std::string& working, bool has_given_directory,
                   const Environment& environment, JobSpec& job);

// The counterpart of an absolute path into the directory. Any other path stays as it is.
std::string in_own_copy(const SyncOptions& sync, const std::string& path);

// Empty unless the job would have resumed from its output directory without --sync.
std::string remark_on_output(const JobSpec& job);

// Makes the container's mounts of folders in the snapshot those of the copy. Call it before there is an event loop.
Result<> place_mounts(JobSpec& job, const Environment& environment);

// These fill in the rest of job.sync. Call them before there is an event loop.

// Reads and writes no file of the snapshot.
Result<> measure(JobSpec& job, const Environment& environment);

struct Taken {
  Descriptor kept;                   // This host's store keeps the snapshot for as long as this is open.
  std::vector<std::string> remarks;  // For the user.
};

Result<Taken> take(JobSpec& job, const Environment& environment, const BatchRun& batch);

}  // namespace dlrun::snapshot
