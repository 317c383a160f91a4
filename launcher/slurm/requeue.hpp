// The rules of --requeue, and its dealings with Slurm.
#pragma once

#include <string>

#include "slurm/queue.hpp"

namespace dlrun {

// The batch job that this process is part of.
struct BatchJob {
  std::string name;  // For scontrol. The number of an array's last task would stand for the whole array.
  int requeues = 0;  // So far.
  int most_blind_requeues = 0;
};

Result<BatchJob> own_batch_job(const Environment& environment);

// How long before the time limit the ranks are told.
Milliseconds requeue_lead(Milliseconds grace);

// Refuses what could never work, and otherwise gives a warning or nothing. It blocks, as run_tools does.
Result<std::string> check_requeue(Milliseconds grace, const Environment& environment);

// Why another run would be in vain; empty if it is worth having.
std::string why_not_to_requeue(const BatchJob& job, bool has_saved, bool has_resumed);

// It leaves a job alone that has been cancelled. It blocks, as run_tools does.
Result<> requeue(const BatchJob& job, const Environment& environment);

}  // namespace dlrun
