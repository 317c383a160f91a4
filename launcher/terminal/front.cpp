#include "terminal/front.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "os/background.hpp"
#include "os/processes.hpp"
#include "os/watchdog.hpp"

namespace dlrun {
namespace {

// If the head dies, srun needs a moment to give Slurm its allocation back, and a local agent to remove its scratch.
constexpr Milliseconds kRespite = 5 * kSecond;

// With SIGTTIN blocked, reading the terminal from the background fails instead of stopping dlrun. Nothing announces
// `fg` for a running job, hence the polling.
void relay_stdin(Descriptor pipe) {
  constexpr int kBackgroundPoll = 100;
  static std::array<char, 65536> buffer;
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(STDIN_FILENO, buffer.data(), buffer.size()));
    pollfd readable{STDIN_FILENO, POLLIN, 0};
    if (count < 0 && errno == EAGAIN) {
      poll(&readable, 1, -1);
    } else if (count < 0 && errno == EIO && tcgetpgrp(STDIN_FILENO) > 0) {
      poll(nullptr, 0, kBackgroundPoll);
    } else if (count <= 0 || write_all(pipe.get(), {buffer.data(), static_cast<std::size_t>(count)}) != 0) {
      return;
    }
  }
}

// nohup ignores SIGHUP, and a script ignores Ctrl-C for what it starts with &. An explicit `kill -INT` still counts.
bool is_waived(ReceivedSignal signal) {
  return is_ignored(signal.number) && (signal.number == SIGHUP || signal.from_terminal);
}

}  // namespace

Pipe make_input_pipe(const Launch& launch) { return launch.settings.job.streams.input_rank ? make_pipe() : Pipe(); }

int serve_shell(Descriptor input, const std::function<void(int)>& forward,
                const std::function<int(const SignalHandler&)>& watch) {
  if (input) run_detached([pipe = std::make_shared<Descriptor>(std::move(input))] { relay_stdin(std::move(*pipe)); });

  int stop_signal = 0;
  const auto on_signal = [&](ReceivedSignal signal) {
    if (is_waived(signal)) return;
    forward(signal.number);
    if (signal.number == SIGTSTP) {
      succumb_to(SIGTSTP);
      forward(SIGCONT);
    } else if (stop_signal == 0 && (signal.number == SIGINT || signal.number == SIGTERM || signal.number == SIGHUP)) {
      stop_signal = signal.number;
    }
  };
  const int status = watch(on_signal);

  if (!WIFEXITED(status)) {
    write_all(STDERR_FILENO, as_own_lines("the launcher " + describe_wait_status(status) + "; the job was killed"));
    return kExitOwnFailure;
  }
  // A shell ends a loop or a script on Ctrl-C only if its child died of the signal.
  if (stop_signal != 0 && WEXITSTATUS(status) == kExitSignalBase + stop_signal) succumb_to(stop_signal);
  return WEXITSTATUS(status);
}

int run_front(const Launch& launch, std::function<void(FromFront)> body) {
  block_signals();
  Pipe input = make_input_pipe(launch);
  Watchdog watchdog([&](Descriptor lifeline) {
    input.write_end.close();
    body({std::move(lifeline), std::move(input.read_end)});
  });
  body = nullptr;  // It may hold a listening socket.
  input.read_end.close();
  return serve_shell(
      std::move(input.write_end), [&](int signal) { watchdog.forward(signal); },
      [&](const SignalHandler& on_signal) { return watchdog.watch(on_signal, -1, kRespite); });
}

}  // namespace dlrun
