#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "output/lease.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// Does the launcher's file operations, each on a thread of its own, so that a stalled file system stalls nothing else.
class FileOperationRunner {
 public:
  struct Handlers {
    std::function<void(Report)> report;
    std::function<void()> on_progress;  // is_idle() may have changed.
  };

  // `job` must outlive the threads.
  FileOperationRunner(const JobSpec& job, Owner self, Handlers handlers);

  void run(FileOperation file_operation);

  // No file operation that changes files is under way.
  bool is_idle() const { return changes_under_way_ == 0; }

  // Refuses further file operations. Destroying the result gives the lease up, which may block.
  std::shared_ptr<Lease> close();

 private:
  const JobSpec& job_;
  Owner self_;
  Handlers handlers_;
  std::shared_ptr<Lease> lease_;
  int changes_under_way_ = 0;
  std::atomic<int> erasures_ = 0;  // Under way.
  bool closed_ = false;
};

}  // namespace dlrun
