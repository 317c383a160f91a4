// When Slurm ends a job, SIGTERM kills the batch script's shell, and Slurm then kills all that the script has started.
// Only the tasks of steps get their time. A commit, the ranks' last lines and the report all need the launcher, so in
// a batch script it runs in a step of its own, as the job's *head*. The dlrun that the script waits for is then just
// its *terminal*, which may die at any moment.
//
// The agents' srun stays the terminal's child. In the head's step it could get Slurm's SIGTERM, and would answer that
// by killing the agents.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "head/handover.hpp"
#include "os/signals.hpp"

namespace dlrun {

inline constexpr std::string_view kHeadFlag = "--head=";

// The batch script's shell, if the job needs a head step: it does not if dlrun has taken that shell's place.
std::optional<pid_t> shell_to_outlive(const Launch& launch, const Environment& environment);

// The terminal's view of the head. It is used as a Watchdog is.
class HeadStep {
 public:
  // Starts the bootstraps and the head. Signals must be blocked.
  HeadStep(const Launch& launch, const std::vector<Bootstrap>& bootstraps, pid_t batch_shell, Descriptor input);

  void forward(int signal);

  // Returns the launcher's wait status, once the steps have ended too.
  int watch(const std::function<void(ReceivedSignal)>& on_signal);

 private:
  void start_head(const Command& command);
  void await_head();
  void start_head_as_child();
  void tell(TerminalEvent event);
  void on_child_exit(pid_t pid, int status);

  Handover handover_;
  std::string address_;
  Descriptor listener_;
  Descriptor head_;
  Descriptor head_output_ = make_memory_file();  // What srun says, and the head before it has the terminal's streams.
  std::vector<TerminalEvent> unsent_;
  std::vector<pid_t> children_;
  pid_t starter_ = 0;  // The srun or the child that is to bring the head; 0 once it has ended.
  Milliseconds deadline_ = 0;
  bool is_child_ = false;
  bool is_stopping_ = false;
};

}  // namespace dlrun
