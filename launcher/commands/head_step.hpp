// When Slurm ends a job, SIGTERM kills the batch script's shell, and Slurm then kills all that the script has started.
// Only the tasks of steps get their time. A commit, the ranks' last lines and the report all need the head and its
// terminal, so in a batch script their process runs in a step of its own. The dlrun that the script waits for is then
// just its front, which may die at any moment.
//
// The agents' srun stays the front's child. In the head's step it could get Slurm's SIGTERM, and would answer that by
// killing the agents.
//
// Both are the same program on one node, so they share a Unix socket:
//
//   front -> step   the job, its streams and its bootstraps' descriptors, once; then signals and bootstraps' exits
//   step -> front   the head's wait status
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bootstrap/bootstrap.hpp"

namespace dlrun {

inline constexpr std::string_view kHeadFlag = "--head=";

// The batch script's shell, if the job needs a head step: it does not if dlrun has taken that shell's place.
std::optional<pid_t> shell_to_outlive(const Launch& launch, const Environment& environment);

// The front's side. Returns the exit status, or dies of the signal that ended the job.
int run_with_head_step(const Launch& launch, const std::vector<Bootstrap>& bootstraps, pid_t batch_shell);

// The main function of the step's task. It takes the job from the front at `address`, and is the head's watchdog.
int run_head_step(const std::string& address);

}  // namespace dlrun
