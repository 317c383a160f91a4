#include "out/child.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <optional>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/signals.hpp"

namespace dlrun::out {
namespace {

// Turns the signals into events for as long as it lives.
class HeldSignals {
 public:
  HeldSignals() {
    sigset_t held;
    sigemptyset(&held);
    signal(SIGCHLD, SIG_DFL);  // If it were ignored, the command's status would be lost.
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
      if (!is_ignored(number)) sigaddset(&held, number);
    }
    pthread_sigmask(SIG_BLOCK, &held, &before_);
    source_ = Descriptor(must(signalfd(-1, &held, SFD_CLOEXEC | SFD_NONBLOCK), "watch signals"));
  }
  HeldSignals(const HeldSignals&) = delete;
  ~HeldSignals() { release(); }

  int source() const { return source_.get(); }
  void release() const { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
  Descriptor source_;
};

std::vector<char*> as_pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (const auto& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

struct Started {
  pid_t pid = 0;
  int exec_error = 0;
};

Started start(const Invocation& invocation, const HeldSignals& signals, const Descriptor& output) {
  Environment environment = invocation.variables;
  environment.merge(current_environment());
  std::vector<std::string> entries;
  for (const auto& [name, value] : environment) entries.push_back(format("{}={}", name, value));
  const auto arguments = as_pointers(invocation.words);
  const auto variables = as_pointers(entries);
  const pid_t parent = getpid();
  Pipe failure = make_pipe();

  Started started{must(fork(), "start a process")};
  if (started.pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(kExitOwnFailure);
    if (output) dup2(output.get(), STDOUT_FILENO);
    signals.release();
    execvpe(arguments[0], arguments.data(), variables.data());
    const int problem = errno;
    write_all(failure.write_end.get(), {reinterpret_cast<const char*>(&problem), sizeof problem});
    _exit(problem == ENOENT ? kExitNotFound : kExitCannotRun);
  }
  failure.write_end.close();
  read_some(failure.read_end.get(), reinterpret_cast<char*>(&started.exec_error), sizeof started.exec_error);
  return started;
}

void collect(Descriptor& source, std::string& output) {
  std::array<char, 65536> chunk;
  const std::size_t count = read_some(source.get(), chunk.data(), chunk.size()).value_or(0);
  if (count == 0) source.close();
  if (output.size() <= kMaxPayloadSize) output.append(chunk.data(), count);
}

// A second copy of a signal might cut the command's clean-up short.
bool has_reached_group(const ReceivedSignal& received, const Invocation& invocation) {
  if (received.number == SIGUSR1 || received.number == SIGUSR2) return false;
  return received.from_terminal || invocation.is_stopping();
}

}  // namespace

Ending run_command(const Invocation& invocation) {
  Ending ending;
  Pipe output = invocation.captures ? make_pipe() : Pipe{};
  const HeldSignals signals;
  const auto [pid, exec_error] = start(invocation, signals, output.write_end);
  output.write_end.close();

  sigset_t seen;
  sigemptyset(&seen);
  int status = 0;
  for (bool running = true; running;) {
    std::array<pollfd, 2> sources{{{signals.source(), POLLIN, 0}, {output.read_end.get(), POLLIN, 0}}};
    poll(sources.data(), sources.size(), -1);
    if (sources[1].revents != 0) collect(output.read_end, ending.output);
    running = waitpid(pid, &status, WNOHANG) == 0;
    while (const auto received = read_signal(signals.source())) {
      sigaddset(&seen, received->number);
      if (running && received->number == SIGCHLD) {
        running = waitpid(pid, &status, WNOHANG) == 0;
      } else if (running && !has_reached_group(*received, invocation)) {
        kill(pid, received->number);
      }
    }
  }
  signals.release();
  while (output.read_end) collect(output.read_end, ending.output);  // To its end, as $(...) does.

  const std::string program = quote(invocation.words[0]);
  if (WIFSIGNALED(status)) {
    ending.status = kExitSignalBase + WTERMSIG(status);
    ending.signal = sigismember(&seen, WTERMSIG(status)) ? WTERMSIG(status) : 0;
    ending.account = format("{} was killed by {}", program, signal_name(WTERMSIG(status)));
  } else {
    ending.status = WEXITSTATUS(status);
    ending.account = format("{} exited with status {}", program, ending.status);
  }
  if (exec_error != 0) ending.account = ending.complaint = format("cannot run {}: {}", program, error_text(exec_error));
  return ending;
}

}  // namespace dlrun::out
