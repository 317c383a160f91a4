#include "os/spawn.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <ctime>
#include <list>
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
  const long bytes = system_call(SYS_sched_getaffinity, 0, kMostCpus / CHAR_BIT, bits.data());
  std::vector<int> cpus;
  for (int cpu = 0; cpu < bytes * CHAR_BIT; ++cpu) {
    if (((bits[cpu / kWordBits] >> (cpu % kWordBits)) & 1U) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

Affinity::Affinity(const std::vector<int>& cpus, int memory_node)
    : cpus_(bits_of(cpus)), nodes_(bits_of({memory_node})) {}

void Affinity::apply() const {
  if (!cpus_.empty()) system_call(SYS_sched_setaffinity, 0, cpus_.size() * sizeof(unsigned long), cpus_.data());
  int policy = MPOL_DEFAULT;
  if (nodes_.empty() || system_call(SYS_get_mempolicy, &policy) != 0 || policy != MPOL_DEFAULT) return;
  const std::size_t bits = nodes_.size() * kWordBits + 1;  // The kernel drops one.
  system_call(SYS_set_mempolicy, MPOL_PREFERRED, nodes_.data(), bits);
}

namespace {

constexpr int kFailureDescriptor = 3;

// These sanitizers keep state for each thread, which a child must not share.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kIsSanitized = true;
#elif defined(__has_feature)
constexpr bool kIsSanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool kIsSanitized = false;
#endif

const rlimit64& inherited_descriptor_limit() {
  static const rlimit64 limit = [] {
    rlimit64 current{};
    getrlimit64(RLIMIT_NOFILE, &current);
    return current;
  }();
  return limit;
}

std::vector<char*> as_pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// All that a child uses on its way to exec. The parent must leave it alone while `occupant` is set.
struct Cradle {
  Cradle(const Command& wanted, Streams of_streams, int of_failure)
      : command{wanted.path,
                wanted.arguments,
                {},
                wanted.directory,
                wanted.orphan_signal,
                wanted.affinity,
                wanted.ignores_user_signals,
                wanted.limits},
        streams(of_streams),
        failure(of_failure) {
    entries.reserve(wanted.environment.size());
    for (const auto& [name, value] : wanted.environment) {
      entries.emplace_back().reserve(name.size() + 1 + value.size());
      entries.back().append(name).append("=").append(value);
    }
    arguments = as_pointers(command.arguments);
    variables = as_pointers(entries);
  }

  Command command;  // Its environment is in `entries`.
  Streams streams;
  int failure;
  std::vector<std::string> entries;
  std::vector<char*> arguments;
  std::vector<char*> variables;
  pid_t parent = getpid();
  rlimit64 descriptor_limit = inherited_descriptor_limit();
  std::atomic<pid_t> occupant = 0;  // The kernel sets it, and clears it at the child's exec or exit.
  alignas(16) std::array<char, 8192> stack;
};

// The functions from here to become() run in the child, so they call nothing but system_call().

void close_from(int first, const rlimit64& limit) {
#ifdef SYS_close_range
  if (system_call(SYS_close_range, first, ~0U, 0) == 0) return;
#endif
  // Before Linux 5.9. dlrun's own descriptors close on exec; this is for those that it inherited.
  const int end = static_cast<int>(std::min<rlim64_t>(limit.rlim_cur, 1024));
  for (int descriptor = first; descriptor < end; ++descriptor) system_call(SYS_close, descriptor);
}

void reset_signals(bool ignores_user_signals) {
  constexpr int kLastStandardSignal = 31;
  constexpr int kSetSize = NSIG / CHAR_BIT;
  static constexpr std::array<unsigned long, 8> kZeros{};  // To the kernel, both the default action and the empty set.
  static constexpr std::array<unsigned long, 8> kIgnore{1};  // SIG_IGN, without flags.
  for (int signal = 1; signal <= kLastStandardSignal; ++signal) {
    const bool is_ignored = ignores_user_signals && (signal == SIGUSR1 || signal == SIGUSR2);
    system_call(SYS_rt_sigaction, signal, is_ignored ? kIgnore.data() : kZeros.data(), nullptr, kSetSize);
  }
  system_call(SYS_rt_sigprocmask, SIG_SETMASK, kZeros.data(), nullptr, kSetSize);
}

int fail(SpawnFailure::Step step, long result) {
  const SpawnFailure failure{step, static_cast<int>(-result)};
  system_call(SYS_write, kFailureDescriptor, &failure, sizeof failure);
  return kExitCannotRun;
}

// Returns the child's exit status, if it returns.
int become(void* address) {
  const auto& cradle = *static_cast<const Cradle*>(address);
  const Command& command = cradle.command;
  system_call(SYS_setsid);
  system_call(SYS_prctl, PR_SET_PDEATHSIG, command.orphan_signal);
  if (system_call(SYS_getppid) != cradle.parent) return kExitOwnFailure;
  system_call(SYS_dup3, cradle.streams.input, STDIN_FILENO, 0);
  system_call(SYS_dup3, cradle.streams.output, STDOUT_FILENO, 0);
  system_call(SYS_dup3, cradle.streams.error, STDERR_FILENO, 0);
  if (cradle.failure != kFailureDescriptor) system_call(SYS_dup3, cradle.failure, kFailureDescriptor, O_CLOEXEC);
  close_from(kFailureDescriptor + 1, cradle.descriptor_limit);
  system_call(SYS_prlimit64, 0, RLIMIT_NOFILE, &cradle.descriptor_limit, nullptr);
  for (const ResourceLimit& limit : command.limits) {
    const rlimit64 values{limit.soft, limit.hard};
    system_call(SYS_prlimit64, 0, limit.resource, &values, nullptr);
  }
  reset_signals(command.ignores_user_signals);
  command.affinity.apply();
  if (const long result = command.directory.empty() ? 0 : system_call(SYS_chdir, command.directory.c_str()))
    return fail(SpawnFailure::Step::kEnterDirectory, result);
  return fail(SpawnFailure::Step::kExecute,
              system_call(SYS_execve, command.path.c_str(), cradle.arguments.data(), cradle.variables.data()));
}

// As with vfork, the child borrows this process's memory, which spares copying its page tables and the faults that
// follow. Unlike with vfork, the parent goes on at once. An emulator may refuse that.
pid_t start_child(Cradle& cradle) {
  if constexpr (kSystemCallSparesErrno && !kIsSanitized) {
    constexpr int kFlags = CLONE_VM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID | SIGCHLD;
    const pid_t pid = clone(become, cradle.stack.end(), kFlags, &cradle, &cradle.occupant, nullptr, &cradle.occupant);
    if (pid > 0) return pid;
  }
  const pid_t pid = must(fork(), "start a process");
  if (pid == 0) _exit(become(&cradle));
  return pid;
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

Child spawn(const Command& command, Streams streams) {
  static auto& cradles = *new std::list<Cradle>();  // Never destroyed, as a child may outlive this process.
  cradles.remove_if([](const Cradle& cradle) { return cradle.occupant == 0; });
  Pipe failure = make_pipe();
  const pid_t pid = start_child(cradles.emplace_back(command, streams, failure.write_end.get()));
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
Tether::Tether(pid_t leader) {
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
