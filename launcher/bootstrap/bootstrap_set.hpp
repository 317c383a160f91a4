#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "bootstrap/ssh_relay.hpp"
#include "bootstrap/staging.hpp"
#include "net/announcement.hpp"
#include "net/link.hpp"

namespace dlrun {

// Agents could not be started. If neither field says which, it concerns the whole job.
struct BootstrapFailed {
  Error error;
  std::optional<int> agent;
  std::string slurm_nodes;  // In Slurm's notation, where their agents are not known.
};

// The head's bootstraps, from their start until the last has gone. It is the head's only reaper.
// It leaves most ssh clients of a large job to ssh relays, and runs those itself that fail there.
class BootstrapSet {
 public:
  struct Handlers {
    std::function<void(int agent, Member)> on_announced;  // Under the name that the node gives itself.
    std::function<void(BootstrapFailed)> on_failure;
    std::function<void(std::string)> on_notice;
    std::function<void(std::string)> on_detail;  // For -v.
  };

  // Call before the event loop exists, and pass the result to the constructor.
  static std::vector<StartedBootstrap> fork_local_bootstraps(const std::vector<Bootstrap>& bootstraps);

  BootstrapSet(const std::vector<Bootstrap>& bootstraps, std::vector<StartedBootstrap> forked,
               const std::vector<Host>& hosts, Milliseconds agent_timeout, Handlers handlers);

  void start();

  // The link over an announced agent's stdin and stdout; null if the agent waits for a call instead.
  // With `outlives_link`, the agent sees the end of its stdin only when it is dismissed.
  std::shared_ptr<Link> link_to(int agent, const Member& member, bool outlives_link);

  // From now on the links tell of failures, and the exit of an announced agent's bootstrap is no news, unless it is a
  // killed srun.
  void on_launched();

  // Call on SIGCHLD.
  void reap();

  // For bootstraps that are another process's children: it has reaped one, or has gone and will tell of none.
  void on_bootstrap_exit(pid_t pid, int status);
  void forget_bootstraps(bool ends_them);

  // Lets every bootstrap end, by force after a while. After the loss of a node, some never would by themselves.
  void dismiss(bool node_lost, std::function<void()> on_gone);

  // What an agent's bootstrap has said on stderr since the launch.
  std::string last_words(int agent) const;

 private:
  struct Slot {
    const Bootstrap* bootstrap = nullptr;
    std::string name;                          // Its hosts, for messages.
    std::map<std::string, int> agent_by_name;  // Of srun's.
    std::unique_ptr<BootstrapProcess> process;
    std::unique_ptr<SshRelayLink> ssh_relay;  // If that is what it carries.
    const Slot* relayed_by = nullptr;         // The ssh relay that runs it instead of the head.
    std::unique_ptr<Broadcast> broadcast;
    bool wants_copy = false;
    LastLines errors;
    Descriptor kept_stdio;
    std::size_t announcements = 0;
    Milliseconds began = 0;
    int retries = 0;
  };

  void add_ssh_relay(Slot& slot);
  static std::shared_ptr<Link> link_over(const Slot& slot, Descriptor stdio, const Member& member);
  void watch(Slot& slot, StartedBootstrap started);
  void on_output_line(Slot& slot, std::string_view line);
  void on_call_for_copy(Slot& slot, const std::string& job_and_step);
  void on_announcement(Slot& slot, const Announcement& announcement);
  void note_first_login(Milliseconds duration);
  void on_error_line(Slot& slot, std::string_view line);
  void tell_task_failures();
  void on_child_exit(pid_t pid, int status);
  void on_exit(Slot& slot, int status);
  bool try_again(Slot& slot, int status);
  void on_taken_back(Slot& slot, const std::string& reason);
  static std::optional<int> identify(const Slot& slot, const Announcement& announcement);
  Error explain_exit(const Slot& slot, int status) const;
  void fail(const Slot& slot, Error error) const;
  bool fail_tasks(const Slot& slot, const std::string& nodes, const Error& error) const;
  void escalate();

  const std::vector<Host>& hosts_;
  KeyPair keys_;
  Introduction introduction_;
  Handlers handlers_;
  std::vector<Slot> slots_;
  std::vector<Slot*> slot_of_agent_;
  std::vector<bool> announced_;
  std::map<pid_t, Slot*> alive_;
  std::deque<Slot*> waiting_;
  std::vector<Slot*> rejected_;  // They wait for the end of the pause.
  int connecting_ = 0;
  int most_connecting_;
  std::optional<Milliseconds> login_time_;  // Of the first over ssh.
  Timer pause_;
  std::vector<std::pair<Slot*, std::string>> task_failures_;  // srun's lines, which wait for their reasons.
  Timer reasons_{[this] { tell_task_failures(); }};
  bool any_srun_ = false;
  bool launched_ = false;
  bool dismissed_ = false;
  int escalations_ = 0;
  std::function<void()> on_gone_;
  Timer escalation_;
};

}  // namespace dlrun
