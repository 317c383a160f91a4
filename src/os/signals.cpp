#include "os/signals.hpp"

#include <sys/signalfd.h>

#include <csignal>

namespace dlrun {
namespace {

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

sigset_t watched_signals() { return set_of({SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2}); }

}  // namespace

void block_signals() {
  std::signal(SIGCHLD, SIG_DFL);  // An inherited SIG_IGN would discard every exit status.
  // With these blocked, the call that would raise them fails with an error instead.
  const sigset_t muted = set_of({SIGPIPE, SIGTTIN, SIGXFSZ});
  const sigset_t watched = watched_signals();
  sigprocmask(SIG_BLOCK, &muted, nullptr);
  sigprocmask(SIG_BLOCK, &watched, nullptr);
}

Descriptor open_signal_source() {
  const sigset_t watched = watched_signals();
  return Descriptor(must(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK), "watch for signals"));
}

std::optional<ReceivedSignal> read_signal(int source) {
  signalfd_siginfo info{};
  if (read_some(source, reinterpret_cast<char*>(&info), sizeof info) != sizeof info) return std::nullopt;
  return ReceivedSignal{static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL, static_cast<pid_t>(info.ssi_pid)};
}

bool is_ignored(int signal) {
  struct sigaction action {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void succumb_to(int signal) {
  const sigset_t only = set_of({signal});
  std::signal(signal, SIG_DFL);
  raise(signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  pthread_sigmask(SIG_BLOCK, &only, nullptr);
}

}  // namespace dlrun
