#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/agent.hpp"
#include "base/result.hpp"
#include "launch/launch.hpp"
#include "os/background.hpp"
#include "os/event_loop.hpp"
#include "os/spawn.hpp"

namespace dlrun {

// A child of the head that brings agents to life: a fork of dlrun, an ssh client, or srun. The agents announce
// themselves on its stdout and read the head's public key from its stdin.
struct Bootstrap {
  Via via = Via::kLocal;
  std::vector<int> agents;
  AgentMode mode;
  Command command;           // Unless it is a fork. An ssh client gets this process's variables.
  bool queues = false;       // It may wait in Slurm's queue.
  std::string login_check;   // For ssh: a command with which the user can try the same login.
  bool shares_sshd = false;  // Other bootstraps' logins pass through the same sshd.
  // For an ssh relay on the host of `agents`: the logins that it is to make.
  std::optional<LogIn> relay_request;
  std::string container;    // The encoded plan for Apptainer, if that is to run. A remote command reads it from stdin.
  bool exports_all = true;  // As in UserContext. It matters to a fork, which inherits.

  bool uses_pyxis() const;
};

// What goes into Bootstrap::container.
std::string container_of(const JobSpec& job);

// Contacts no host.
Result<std::vector<Bootstrap>> plan_bootstraps(const JobSettings& settings, const std::vector<Via>& ways,
                                               const TransportOptions& options, const std::string& job_name,
                                               const Environment& environment);

struct StartedBootstrap {
  Child child{};
  Descriptor stdio;  // One socket for both stdin and stdout.
  Descriptor errors;
};

// A local bootstrap forks without exec, so it must be started before the event loop exists.
StartedBootstrap start_bootstrap(const Bootstrap& bootstrap);

// Reads a running bootstrap's streams by line.
class BootstrapProcess {
 public:
  struct Handlers {
    std::function<void(std::string_view)> on_output_line;
    std::function<void(std::string_view)> on_error_line;
  };

  BootstrapProcess(StartedBootstrap started, Handlers handlers);

  pid_t pid() const { return child_.pid; }
  std::optional<SpawnFailure> spawn_failure() const { return read_spawn_failure(child_.failure); }

  void write(std::string bytes);

  // Answers the first call for a copy of dlrun, on stdin.
  void send_copy();

  // Hands stdin and stdout over, to carry a link.
  Descriptor take_stdio();
  void close_stdio();
  // The same, for an agent that has announced itself and may be one that endures.
  void dismiss_agent();

  // Reads what has arrived. Call once the process has exited.
  void drain();

 private:
  struct Reader {
    Watch watch;
    std::string partial;
    std::function<void(std::string_view)> on_line;

    bool read();
  };

  void flush();

  Child child_;
  Reader stdio_;
  Reader errors_;
  std::deque<std::shared_ptr<const std::string>> unsent_;
  std::size_t sent_of_first_ = 0;
  bool was_asked_for_copy_ = false;
  BackgroundTasks background_;
};

// The end of what a bootstrap has said.
class LastLines {
 public:
  void add(std::string_view line);
  void clear() { lines_.clear(); }

  // Each on a new, indented line.
  std::string text() const;

 private:
  std::vector<std::string> lines_;
};

}  // namespace dlrun
