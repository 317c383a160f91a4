#include "bootstrap/container.hpp"

#include <poll.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "container/apptainer.hpp"
#include "machine/installation.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/signals.hpp"
#include "protocol/packing.hpp"
#include "variables/container.hpp"

namespace dlrun {
namespace {

constexpr const char* kHandoverVariable = "DLRUN_CONTAINED";
constexpr Milliseconds kTimeToLeave = 3 * kSecond;
constexpr Milliseconds kLookPeriod = 50;

// Apptainer passes it in, where it kills the watchdog, and then unmounts the image. After SIGKILL it could not.
constexpr int kOrphanSignal = SIGALRM;

struct Handover {
  AgentMode mode;
  bool is_slurm_task = false;
  std::string staged_copy;
};

class ContainerSupervisor {
 public:
  explicit ContainerSupervisor(const Command& command);

  // Returns the wait status of Apptainer; absent if the job was given up before it had started the agent.
  std::optional<int> wait();

 private:
  void find_watchdog();
  void shield_file_systems();
  void resume(pid_t shielded, int status) const;

  pid_t runtime_;
  pid_t watchdog_ = 0;
  std::vector<pid_t> file_systems_;
};

ContainerSupervisor::ContainerSupervisor(const Command& command) {
  become_subreaper();
  const std::array streams{duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO), duplicate(STDERR_FILENO)};
  runtime_ = spawn(command, {streams[0].get(), streams[1].get(), streams[2].get()}).pid;
}

std::optional<int> ContainerSupervisor::wait() {
  const Descriptor signals = open_signal_source();
  std::optional<int> runtime_status;
  bool is_given_up = false;
  while (!runtime_status) {
    const bool is_starting = watchdog_ == 0 && !is_given_up;
    std::array<pollfd, 2> watched{{{signals.get(), POLLIN, 0}, {is_starting ? STDIN_FILENO : -1, POLLRDHUP, 0}}};
    poll(watched.data(), watched.size(), watchdog_ == 0 ? static_cast<int>(kLookPeriod) : -1);
    if (watchdog_ == 0) find_watchdog();
    bool is_unwanted = watched[1].revents != 0;
    while (const auto signal = read_signal(signals.get())) {
      const int number = signal->number;
      is_unwanted |= number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT;
      if (watchdog_ != 0 && number != SIGCHLD) kill(watchdog_, number);
    }
    // A pull may take long, and Apptainer would pass the signal to a dlrun that has yet to read it.
    if (watchdog_ == 0 && is_unwanted && !std::exchange(is_given_up, true)) kill(runtime_, SIGTERM);
    reap_children([&](pid_t pid, int status) {
      if (WIFSTOPPED(status)) return resume(pid, status);
      if (pid == runtime_) runtime_status = status;
      // Nothing could start in that container again.
      if (std::ranges::count(file_systems_, pid) > 0 && WIFSIGNALED(status) && kill(watchdog_, 0) == 0) {
        write_all(STDERR_FILENO, format("the process that reads the image {}\n", describe_wait_status(status)));
        kill(watchdog_, SIGKILL);
      }
    });
  }
  // If Apptainer was killed, the agent is still clearing up.
  await_children(kTimeToLeave, [](pid_t pid) { return process_name(pid) != "dlrun"; });
  kill_descendants(kTimeToLeave);
  return is_given_up ? std::nullopt : runtime_status;
}

// Its id in the container may be another.
void ContainerSupervisor::find_watchdog() {
  for (const pid_t pid : list_family(runtime_)) {
    if (pid == runtime_ || !read_process_file(pid, "cmdline").starts_with(kOwnFolderInContainer)) continue;
    watchdog_ = pid;
    return shield_file_systems();
  }
}

// Slurm may signal every process of the job. The FUSE servers behind the image would end, and the ranks, which have
// yet to save, would crash. Only a tracer can withhold a signal from another program.
void ContainerSupervisor::shield_file_systems() {
  for (const pid_t pid : list_children_of(runtime_)) {
    if (process_name(pid).find("fuse") == std::string::npos) continue;
    ptrace(PTRACE_SEIZE, pid, nullptr, nullptr);
    file_systems_.push_back(pid);
  }
}

void ContainerSupervisor::resume(pid_t shielded, int status) const {
  siginfo_t signal{};
  const bool is_signal = status >> 16 == 0 && ptrace(PTRACE_GETSIGINFO, shielded, nullptr, &signal) == 0;
  const bool is_withheld = !is_signal || (signal.si_code == SI_USER && signal.si_pid != runtime_);
  ptrace(PTRACE_CONT, shielded, nullptr, static_cast<long>(is_withheld ? 0 : signal.si_signo));
}

int refuse(int status, const std::string& reason) {
  write_all(STDERR_FILENO, reason + "\n");
  return status;
}

}  // namespace

int run_node_in_container(AgentMode mode, const std::string& encoded_plan) {
  const auto plan = decode_container_plan(encoded_plan);
  if (!plan) return refuse(kExitRuntimeFailed, "its dlrun is not of the launching host's release");
  const Handover handover{mode, is_slurm_task(), staged_copy_folder()};
  auto command = apptainer_command(*plan, {std::string(kContainedFlag)},
                                   {{kHandoverVariable, to_hex(packing::to_bytes(handover))}});
  if (!command) return refuse(command.error().status, command.error().message);
  command->orphan_signal = kOrphanSignal;

  const auto status = ContainerSupervisor(*command).wait();
  if (!status) return 0;
  if (WIFEXITED(*status) && (*status == 0 || WEXITSTATUS(*status) == kExitOwnFailure)) return WEXITSTATUS(*status);
  return refuse(kExitRuntimeFailed, format("{} {}", name_of(command->path), describe_wait_status(*status)));
}

int run_contained_node() {
  block_signals();
  const auto bytes = from_hex(lookup(current_environment(), kHandoverVariable).value_or(""));
  const auto handover = packing::from_bytes<Handover>(bytes.value_or(""));
  if (!handover) return refuse(kExitOwnFailure, "only dlrun itself starts an agent in a container");
  unsetenv(kHandoverVariable);
  adopt_staged_copy(handover->staged_copy);
  // What Slurm sends to all of a job's processes would arrive three times: directly, by Apptainer, and from outside.
  const auto is_echo = [runtime = getppid()](pid_t sender) {
    return sender == runtime || process_name(sender) == "slurmstepd";
  };
  return run_node(handover->mode, handover->is_slurm_task, is_echo);
}

}  // namespace dlrun
