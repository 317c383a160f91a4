#include "terminal/front.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "os/processes.hpp"
#include "os/watchdog.hpp"
#include "protocol/packing.hpp"
#include "terminal/keyboard.hpp"

namespace dlrun {
namespace {

// If the head dies, srun needs a moment to give Slurm its allocation back, and a local agent to remove its scratch.
constexpr Milliseconds kRespite = 5 * kSecond;

}  // namespace

bool is_waived(ReceivedSignal signal) {
  return is_ignored(signal.number) && (signal.number == SIGHUP || signal.from_terminal);
}

Pipe make_input_pipe(const Launch& launch) { return launch.settings.job.streams.input_rank ? make_pipe() : Pipe(); }

int serve_shell(Descriptor input, Descriptor keyboard, const std::function<void(int)>& forward,
                const std::function<int(const SignalHandler&)>& watch) {
  std::optional<StdinRelay> relay(std::in_place, std::move(input), std::move(keyboard));

  int stop_signal = 0;
  const auto on_signal = [&](ReceivedSignal signal) {
    if (is_waived(signal)) return;
    forward(signal.number);
    if (signal.number == SIGTSTP) {
      relay->with_usual_modes([] { succumb_to(SIGTSTP); });
      forward(SIGCONT);
    } else if (stop_signal == 0 && (signal.number == SIGINT || signal.number == SIGTERM || signal.number == SIGHUP)) {
      stop_signal = signal.number;
    }
  };
  const int status = watch(on_signal);
  relay.reset();

  if (!WIFEXITED(status)) {
    write_all(STDERR_FILENO, as_own_lines("the launcher " + describe_wait_status(status) + "; the job was killed"));
    return kExitOwnFailure;
  }
  // A shell ends a loop or a script on Ctrl-C only if its child died of the signal.
  if (stop_signal != 0 && WEXITSTATUS(status) == kExitSignalBase + stop_signal) succumb_to(stop_signal);
  return WEXITSTATUS(status);
}

int run_front(const Launch& launch, std::function<void(FromFront)> body, const std::function<void()>& attach) {
  block_signals();
  Pipe input = make_input_pipe(launch);
  auto keyboard = isatty(STDIN_FILENO) == 1 ? make_socket_pair() : std::pair<Descriptor, Descriptor>();
  Watchdog watchdog([&](Descriptor lifeline) {
    input.write_end.close();
    keyboard.first.close();
    body({std::move(lifeline), std::move(input.read_end), std::move(keyboard.second)});
  });
  body = nullptr;  // It may hold a listening socket.
  input.read_end.close();
  keyboard.second.close();
  const int status = serve_shell(
      std::move(input.write_end), std::move(keyboard.first), [&](int signal) { watchdog.forward(signal); },
      [&](const SignalHandler& on_signal) { return watchdog.watch(on_signal, -1, kRespite); });
  if (!watchdog.release_note()) return status;
  const auto release = packing::from_bytes<FrontRelease>(*watchdog.release_note()).value();
  write_all(STDERR_FILENO, as_own_lines(release.notice));
  write_all(STDOUT_FILENO, release.output);
  if (release.sequel == FrontRelease::Sequel::kAttach) attach();
  return 0;
}

}  // namespace dlrun
