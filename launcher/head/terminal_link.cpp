#include "head/terminal_link.hpp"

#include "head/handover.hpp"
#include "os/processes.hpp"

namespace dlrun {

TerminalLink::TerminalLink(Descriptor socket, pid_t batch_shell, Handlers handlers)
    : batch_shell_(batch_shell), handlers_(std::move(handlers)), socket_(std::move(socket), [this] { read(); }) {
  socket_.want({.read = true});
}

void TerminalLink::read() {
  TerminalEvent event;
  const auto count = read_some(socket_.descriptor(), reinterpret_cast<char*>(&event), sizeof event);
  if (!count) return;
  const auto shell = read_process_status(batch_shell_);
  const bool has_script_ended = !shell || shell->state == 'Z';
  // Slurm kills the script's processes one by one, so the terminal may yet tell of an srun's death.
  if (*count != sizeof event || (has_script_ended && event.bootstrap != 0)) {
    socket_.want({});
    return handlers_.on_gone(has_script_ended);
  }
  event.bootstrap == 0 ? handlers_.on_signal(event.value) : handlers_.on_bootstrap_exit(event.bootstrap, event.value);
}

}  // namespace dlrun
