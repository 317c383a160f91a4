// Asks one job for its status again and again, wherever its head is by then. Through Slurm that takes one step in all.
#pragma once

#include "base/result.hpp"
#include "ctl/search.hpp"

namespace dlrun::ctl {

class JobWatch {
 public:
  // The text of `status --json`; absent once the job has ended. An error may pass.
  using Look = Result<std::optional<std::string>>;

  JobWatch(const FoundJob& job, bool here_only)
      : id_(job.description.job), here_only_(here_only), connection_(connect_to(job)) {}

  const std::string& id() const { return id_; }
  Error silence() const;

  // It blocks. It may start a relay, which ends with the calling thread.
  Look look();

 private:
  std::string id_;
  bool here_only_;
  std::shared_ptr<Connection> connection_;
};

}  // namespace dlrun::ctl
