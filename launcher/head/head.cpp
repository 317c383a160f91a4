#include "head/head.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "head/handover.hpp"
#include "head/launcher.hpp"
#include "os/paths.hpp"
#include "os/sockets.hpp"
#include "os/watchdog.hpp"

namespace dlrun {

int run_head(const std::string& address) {
  block_signals();
  const Descriptor terminal = call_own_user(address);
  auto handover = terminal ? receive_handover(terminal.get()) : std::nullopt;
  if (!handover) {
    write_all(STDERR_FILENO, "the step cannot reach the batch script's dlrun\n");
    return kExitOwnFailure;
  }
  clearenv();
  for (const auto& [name, value] : handover->environment) setenv(name.c_str(), value.c_str(), 1);

  Watchdog watchdog([&](Descriptor lifeline) {
    const Launch& launch = handover->launch;
    auto bootstraps = plan_bootstraps(launch.settings, launch.ways, launch.transport,
                                      name_of(launch.settings.job.program.name), handover->environment);
    if (!bootstraps) _exit(kExitOwnFailure);  // The terminal has planned the same.
    run_launcher(launch, std::move(*bootstraps), std::move(handover->bootstraps),
                 {std::move(lifeline), std::move(handover->input), duplicate(terminal.get()), handover->batch_shell});
  });
  handover.reset();

  // Whatever else Slurm sends to the job's steps, the agents get too, and tell of.
  const auto on_signal = [&](ReceivedSignal signal) {
    if (signal.number == SIGTERM) kill(watchdog.child(), SIGTERM);
  };
  send_record(terminal.get(), watchdog.watch(on_signal, -1));
  return 0;
}

}  // namespace dlrun
