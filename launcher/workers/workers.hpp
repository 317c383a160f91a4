#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "node/stop_sequence.hpp"
#include "os/event_loop.hpp"
#include "os/spawn.hpp"
#include "protocol/messages.hpp"
#include "workers/wrapped_program.hpp"

namespace dlrun {

// The processes of one node: the ranks, and all that they start. It is the agent's only reaper.
class Workers {
 public:
  struct Handlers {
    std::function<void(int rank, int wait_status, std::optional<SpawnFailure>)> on_exit;
    // Every rank has exited by itself, and processes with these names are about to be stopped.
    std::function<void(std::vector<std::string> names)> on_leftovers;
    // After stop(), once no process remains but those named, which SIGKILL could not end.
    std::function<void(std::vector<std::string> stuck)> on_gone;
    // Children that outlive the attempt, and are left alone with all that they have started.
    std::function<std::vector<pid_t>()> residents;
    std::function<void(pid_t, int wait_status)> on_other_exit;
  };

  using HelperExit = std::function<void(int wait_status)>;

  Workers(Milliseconds grace, Handlers handlers);

  // The child leads a session of its own.
  void add(int rank, Child child);

  void note_wrapped(int rank, WrappedProgram program) { wrapped_.emplace(rank, std::move(program)); }
  // Null for a rank without --wrap.
  const WrappedProgram* wrapped(int rank) const { return wrapped_.contains(rank) ? &wrapped_.at(rank) : nullptr; }
  // Of the rank that `pid` leads: the program below its wrappers if that runs, or else `pid`.
  pid_t program_of(pid_t pid) const;

  // Starts a process that serves the ranks, and must ignore the signals that ask them to stop. After stop() it is
  // killed as soon as only helpers are left, and `on_exit` hears of a clean exit only.
  // Returns its id, or 0 if it is too late to start one.
  pid_t start_helper(const Command& command, Streams streams, HelperExit on_exit);

  // Stops or continues every descendant. A rank that is added in between is stopped too.
  void set_suspended(bool suspended);
  bool is_suspended() const { return suspended_; }
  // When that last changed; 0 if never.
  Milliseconds last_suspension() const { return last_suspension_; }

  void stop(int signal);

  // Someone else has told every process to stop, so stop() will not tell them again.
  void note_signalled() { signalled_groups_.merge(groups_of(own_descendants())); }

  // The running ranks, each of which leads a session with its own process id.
  std::map<pid_t, int> ranks_by_process() const;

  std::optional<int> rank_of_session(pid_t session) const;

  // Call on SIGCHLD.
  void reap();

 private:
  struct Rank {
    int rank;
    Descriptor spawn_failure;
  };

  // A rank's first process has ended, while the program under that wrapper may be saving its work.
  struct HeldExit {
    Rank rank;
    int status;
    Milliseconds time;
  };

  void arm_kill_switches();
  void report_held_exits(bool all);
  void on_child_exit(pid_t pid, int status);
  std::vector<pid_t> own_children() const;
  std::vector<pid_t> own_descendants() const;
  void dismiss_idle_helpers() const;
  StopSequence::Alive what_is_alive(bool any_child) const;
  std::vector<pid_t> in_sessions_of_ranks() const;
  std::set<pid_t> groups_of(const std::vector<pid_t>& processes) const;
  void ask_to_stop(const std::vector<pid_t>& processes, int signal);
  std::set<pid_t> spare_wrappers(std::set<pid_t>& groups, int signal);
  void ask_late_programs();
  void signal_groups(const std::vector<pid_t>& processes, int signal) const;
  void terminate(const std::vector<pid_t>& processes);
  void tell_of_leftovers() const;
  void end(std::vector<std::string> stuck);

  Handlers handlers_;
  std::map<pid_t, Rank> ranks_;
  std::map<pid_t, HeldExit> held_exits_;
  std::map<pid_t, int> sessions_;  // With their ranks, also those that have exited.
  std::map<int, WrappedProgram> wrapped_;
  std::set<pid_t> unasked_;  // Wrappers that had no program when the signal to stop came.
  std::map<pid_t, HelperExit> helpers_;
  StopSequence sequence_;
  Timer timer_;
  Timer arming_;
  std::vector<KillSwitch> kill_switches_;  // For when the watchdog is killed with the agent, as by `pkill -9 dlrun`.
  std::set<pid_t> signalled_groups_;
  std::set<pid_t> spared_;  // Data loaders that were left out when their group was signalled.
  std::set<pid_t> terminated_;
  Milliseconds last_suspension_ = 0;
  bool suspended_ = false;
  bool stopping_ = false;
  bool orderly_ = false;  // The stop came after every rank's own exit, so all that is left counts as detached.
  bool has_told_of_leftovers_ = false;
  bool gone_ = false;
};

}  // namespace dlrun
