#include "os/spawn.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr int kFailureDescriptor = 3;

const rlimit& inherited_descriptor_limit() {
  static const rlimit limit = [] {
    rlimit current{};
    getrlimit(RLIMIT_NOFILE, &current);
    return current;
  }();
  return limit;
}

std::vector<char*> as_pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// The functions from here to become() run between fork and exec, so they make system calls only.

void close_from(int first, const rlimit& limit) {
#ifdef SYS_close_range
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;
#endif
  // Before Linux 5.9. dlrun's own descriptors close on exec; this is for those that it inherited.
  const int end = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 1024));
  for (int descriptor = first; descriptor < end; ++descriptor) close(descriptor);
}

void reset_signals() {
  struct sigaction standard {};
  standard.sa_handler = SIG_DFL;
  for (int signal = 1; signal < SIGRTMIN; ++signal) sigaction(signal, &standard, nullptr);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

[[noreturn]] void fail(SpawnFailure::Step step) {
  const SpawnFailure failure{step, errno};
  write_all(kFailureDescriptor, {reinterpret_cast<const char*>(&failure), sizeof failure});
  _exit(kExitCannotRun);
}

[[noreturn]] void become(const Command& command, char* const* arguments, char* const* variables, Streams streams,
                         int failure, pid_t parent, const rlimit& limit) {
  setsid();
  prctl(PR_SET_PDEATHSIG, command.orphan_signal);
  if (getppid() != parent) _exit(kExitOwnFailure);
  dup2(streams.input, STDIN_FILENO);
  dup2(streams.output, STDOUT_FILENO);
  dup2(streams.error, STDERR_FILENO);
  if (failure != kFailureDescriptor) dup3(failure, kFailureDescriptor, O_CLOEXEC);
  close_from(kFailureDescriptor + 1, limit);
  setrlimit(RLIMIT_NOFILE, &limit);
  reset_signals();
  command.affinity.apply();
  if (!command.directory.empty() && chdir(command.directory.c_str()) != 0) fail(SpawnFailure::Step::kEnterDirectory);
  execve(command.path.c_str(), arguments, variables);
  fail(SpawnFailure::Step::kExecute);
}

// Absent if the deadline passes first.
std::optional<std::string> read_to_end(const Descriptor& source, Milliseconds deadline) {
  std::string content;
  std::array<char, 4096> buffer{};
  for (Milliseconds left = deadline - monotonic_now(); left > 0; left = deadline - monotonic_now()) {
    pollfd readable{source.get(), POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(left)) <= 0) continue;
    const std::size_t count = read_some(source.get(), buffer.data(), buffer.size()).value_or(0);
    if (count == 0) return content;
    content.append(buffer.data(), count);
  }
  return std::nullopt;
}

}  // namespace

Child spawn(const Command& command, Streams streams) {
  std::vector<std::string> entries;
  entries.reserve(command.environment.size());
  for (const auto& [name, value] : command.environment) entries.emplace_back(name).append("=").append(value);
  const auto arguments = as_pointers(command.arguments);
  const auto variables = as_pointers(entries);
  const rlimit& limit = inherited_descriptor_limit();
  const pid_t parent = getpid();
  Pipe failure = make_pipe();

  const pid_t pid = must(fork(), "start a process");
  if (pid == 0) become(command, arguments.data(), variables.data(), streams, failure.write_end.get(), parent, limit);
  fcntl(failure.read_end.get(), F_SETFL, O_NONBLOCK);
  return {pid, std::move(failure.read_end)};
}

std::optional<SpawnFailure> read_spawn_failure(const Descriptor& failure) {
  SpawnFailure reason{};
  if (read_some(failure.get(), reinterpret_cast<char*>(&reason), sizeof reason) != sizeof reason) return std::nullopt;
  return reason;
}

void raise_descriptor_limit() {
  const rlim_t most = inherited_descriptor_limit().rlim_max;
  const rlimit raised{most, most};
  setrlimit(RLIMIT_NOFILE, &raised);
}

Result<std::string> capture_output(const Command& command, Milliseconds limit) {
  const Descriptor null = open_null();
  Pipe output = make_pipe();
  const Child child = spawn(command, {null.get(), output.write_end.get(), null.get()});
  output.write_end.close();

  auto content = read_to_end(output.read_end, monotonic_now() + limit);
  if (!content) {
    kill(-child.pid, SIGKILL);
    kill(child.pid, SIGKILL);
  }
  int status = 0;
  waitpid(child.pid, &status, 0);
  if (!content) return Error{format("{} did not end within {}", quote(command.path), describe_duration(limit))};
  if (status != 0) return Error{format("{} failed", quote(command.path))};
  return std::move(*content);
}

Milliseconds monotonic_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * kSecond + now.tv_nsec / 1'000'000;
}

}  // namespace dlrun
