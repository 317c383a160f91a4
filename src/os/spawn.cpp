#include "os/spawn.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <ctime>
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"

namespace dlrun {
namespace {

using Bits = std::vector<unsigned long>;

constexpr std::size_t kWordBits = sizeof(unsigned long) * CHAR_BIT;
constexpr std::size_t kMostCpus = 16384;  // Above the largest kernel configuration; cpu_set_t ends at 1024.

Bits bits_of(const std::vector<int>& numbers) {
  Bits bits;
  for (const int number : numbers) {
    if (number < 0) continue;
    bits.resize(std::max(bits.size(), number / kWordBits + 1));
    bits[number / kWordBits] |= 1UL << (number % kWordBits);
  }
  return bits;
}

}  // namespace

std::vector<int> own_cpus() {
  Bits bits(kMostCpus / kWordBits);
  const long bytes = syscall(SYS_sched_getaffinity, 0, kMostCpus / CHAR_BIT, bits.data());
  std::vector<int> cpus;
  for (int cpu = 0; cpu < bytes * CHAR_BIT; ++cpu) {
    if (((bits[cpu / kWordBits] >> (cpu % kWordBits)) & 1U) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

Affinity::Affinity(const std::vector<int>& cpus, int memory_node)
    : cpus_(bits_of(cpus)), nodes_(bits_of({memory_node})) {}

void Affinity::apply() const {
  if (!cpus_.empty()) syscall(SYS_sched_setaffinity, 0, cpus_.size() * sizeof(unsigned long), cpus_.data());
  int policy = MPOL_DEFAULT;
  if (nodes_.empty() || syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 || policy != MPOL_DEFAULT)
    return;
  const std::size_t bits = nodes_.size() * kWordBits + 1;  // The kernel drops one.
  syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes_.data(), bits);
}

namespace {

constexpr int kFailureDescriptor = 3;

const rlimit64& inherited_descriptor_limit() {
  static const rlimit64 limit = [] {
    rlimit64 current{};
    getrlimit64(RLIMIT_NOFILE, &current);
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

// The next four run between fork and exec. The parent may have threads, so they must not allocate or take a lock.

void close_from(int first, const rlimit64& limit) {
#ifdef SYS_close_range
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;
#endif
  // Before Linux 5.9. dlrun's own descriptors close on exec; this is for those that it inherited.
  const int end = static_cast<int>(std::min<rlim64_t>(limit.rlim_cur, 1024));
  for (int descriptor = first; descriptor < end; ++descriptor) close(descriptor);
}

void reset_signals(bool ignores_user_signals) {
  constexpr int kLastStandardSignal = 31;
  for (int number = 1; number <= kLastStandardSignal; ++number)
    std::signal(number, ignores_user_signals && (number == SIGUSR1 || number == SIGUSR2) ? SIG_IGN : SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

void set_up_child(const Command& command, Streams streams, int failure, pid_t parent, const rlimit64& open_files) {
  setsid();
  prctl(PR_SET_PDEATHSIG, command.orphan_signal);
  if (getppid() != parent) _exit(kExitOwnFailure);
  dup2(streams.input, STDIN_FILENO);
  dup2(streams.output, STDOUT_FILENO);
  dup2(streams.error, STDERR_FILENO);
  if (failure != kFailureDescriptor) dup3(failure, kFailureDescriptor, O_CLOEXEC);
  close_from(kFailureDescriptor + 1, open_files);
  setrlimit64(RLIMIT_NOFILE, &open_files);
  for (const ResourceLimit& limit : command.limits) {
    const rlimit64 values{limit.soft, limit.hard};
    setrlimit64(static_cast<decltype(RLIMIT_NOFILE)>(limit.resource), &values);
  }
  reset_signals(command.ignores_user_signals);
  command.affinity.apply();
}

[[noreturn]] void fail(SpawnFailure::Step step) {
  const SpawnFailure failure{step, errno};
  write_all(kFailureDescriptor, {reinterpret_cast<const char*>(&failure), sizeof failure});
  _exit(kExitCannotRun);
}

// Without fork's handlers. A child that only calls exec needs none, and each page that they write has to be copied.
pid_t fork_for_exec(bool as_sibling) {
  return static_cast<pid_t>(syscall(SYS_clone, (as_sibling ? CLONE_PARENT : 0) | SIGCHLD, 0, 0, 0, 0));
}

Milliseconds read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec / 1'000'000;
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

// With fork, since posix_spawn and vfork hold the parent until the exec.
Child spawn(const Command& command, Streams streams) {
  std::vector<std::string> entries;
  entries.reserve(command.environment.size());
  for (const auto& [name, value] : command.environment) entries.emplace_back(name).append("=").append(value);
  const auto arguments = as_pointers(command.arguments);
  const auto variables = as_pointers(entries);
  const rlimit64 open_files = inherited_descriptor_limit();
  const pid_t parent = command.is_sibling ? getppid() : getpid();
  Pipe failure = make_pipe();
  const pid_t pid = must(fork_for_exec(command.is_sibling), "start a process");
  if (pid == 0) {
    set_up_child(command, streams, failure.write_end.get(), parent, open_files);
    if (!command.directory.empty() && chdir(command.directory.c_str()) != 0) fail(SpawnFailure::Step::kEnterDirectory);
    execve(command.path.c_str(), arguments.data(), variables.data());
    fail(SpawnFailure::Step::kExecute);
  }
  fcntl(failure.read_end.get(), F_SETFL, O_NONBLOCK);
  return {pid, std::move(failure.read_end)};
}

std::optional<SpawnFailure> read_spawn_failure(const Descriptor& failure) {
  SpawnFailure reason{};
  if (read_some(failure.get(), reinterpret_cast<char*>(&reason), sizeof reason) != sizeof reason) return std::nullopt;
  return reason;
}

void raise_descriptor_limit() {
  const rlim64_t most = inherited_descriptor_limit().rlim_max;
  const rlimit64 raised{most, most};
  setrlimit64(RLIMIT_NOFILE, &raised);
}

std::vector<ResourceLimit> inherited_limits() {
  std::vector<ResourceLimit> limits;
  for (const auto resource : {RLIMIT_AS, RLIMIT_CORE, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_MEMLOCK,
                              RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_RSS, RLIMIT_STACK}) {
    rlimit64 values = inherited_descriptor_limit();
    if (resource != RLIMIT_NOFILE) getrlimit64(resource, &values);
    limits.push_back({resource, values.rlim_cur, values.rlim_max});
  }
  return limits;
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

Milliseconds monotonic_now() { return read_clock(CLOCK_MONOTONIC); }

Milliseconds wall_clock_now() { return read_clock(CLOCK_REALTIME); }

// Whichever end closes first makes the other readable, and that one's signal for input is SIGKILL. The kernel keeps
// the group itself as the owner, so a later one with the same number is safe.
KillSwitch::KillSwitch(pid_t leader) {
  std::array<int, 2> numbers{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, numbers.data()) != 0) return;
  ends_ = {Descriptor(numbers[0]), Descriptor(numbers[1])};
  if (numbers[1] > sysconf(_SC_OPEN_MAX) / 2) {  // The kernel gives the lowest that are free.
    ends_ = {};
    return;
  }
  for (const int end : numbers) {
    if (fcntl(end, F_SETOWN, -leader) == 0 && fcntl(end, F_SETSIG, SIGKILL) == 0) fcntl(end, F_SETFL, O_ASYNC);
  }
}

}  // namespace dlrun
