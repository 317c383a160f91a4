#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "output/lease.hpp"
#include "protocol/file_operations.hpp"

namespace dlrun {

// What a node needs to work in an output directory. Each thread takes its own copy.
struct OutputAccess {
  std::string root;
  Owner self;
  std::optional<SlurmRun> slurm_run;
  std::function<void(const std::string&)> on_wait;          // Told why the lease takes a while.
  std::function<bool()> is_erasing = [] { return false; };  // Another thread is making room.
  std::shared_ptr<Lease> lease;                             // TakeLease sets it.
  bool is_standalone = false;  // It has no workers to watch, and its lists of files need not fit in a message.
};

// Does one of the coordinator's file operations. It blocks.
FileOperationDone perform(FileOperation operation, OutputAccess& access);

}  // namespace dlrun
