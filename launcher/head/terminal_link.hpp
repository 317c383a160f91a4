#pragma once

#include <functional>

#include "os/event_loop.hpp"

namespace dlrun {

// The launcher's view of the terminal, when it runs in a step of its own; see head_step.hpp.
class TerminalLink {
 public:
  struct Handlers {
    std::function<void(int signal)> on_signal;
    std::function<void(pid_t, int status)> on_bootstrap_exit;
    // Nothing follows this. If the script has ended too, it is the end of the Slurm job that has taken the terminal.
    std::function<void(bool has_script_ended)> on_gone;
  };

  TerminalLink(Descriptor socket, pid_t batch_shell, Handlers handlers);

 private:
  void read();

  pid_t batch_shell_;
  Handlers handlers_;
  Watch socket_;
};

}  // namespace dlrun
