// Finding the user's jobs, on this host and in Slurm's queue.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ctl/relay.hpp"

namespace dlrun::ctl {

struct FoundJob {
  Answer description;
  std::string slurm_job;       // As squeue shows it; empty if there is none.
  std::optional<Route> route;  // Absent on this host.
};

struct Findings {
  std::vector<FoundJob> jobs;
  std::vector<std::string> gaps;   // Where there may be more, and why that is not known.
  std::vector<std::string> notes;  // Slurm jobs that have none to offer, and why.
};

// `name` is dlrun's id for a job, or Slurm's, or empty for all.
Findings find_jobs(const std::string& name, bool here_only);

}  // namespace dlrun::ctl
