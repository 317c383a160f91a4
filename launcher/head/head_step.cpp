#include "head/head_step.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <stdexcept>

#include "base/format.hpp"
#include "base/text.hpp"
#include "net/secret.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/sockets.hpp"
#include "slurm/allocation.hpp"
#include "slurm/srun_command.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeToLeave = 5 * kSecond;

}  // namespace

std::optional<pid_t> shell_to_outlive(const Launch& launch, const Environment& environment) {
  if (launch.transport.via != Via::kSrun || launch.transport.allocate) return std::nullopt;
  const auto shell = find_batch_shell(environment);
  return shell == getpid() ? std::nullopt : shell;
}

HeadStep::HeadStep(const Launch& launch, const std::vector<Bootstrap>& bootstraps, pid_t batch_shell, Descriptor input)
    : handover_{launch, current_environment(), batch_shell, {}, std::move(input)},
      address_(format("dlrun-head/{:x}", random_id())),
      listener_(listen_on_abstract_address(address_)) {
  // As in --report >(jq .).
  if (auto& path = handover_.launch.report_path; path && path->starts_with("/dev/fd/"))
    path = format("/proc/{}/fd/{}", getpid(), name_of(*path));
  for (Bootstrap bootstrap : bootstraps) {
    bootstrap.command.orphan_signal = 0;
    children_.push_back(handover_.bootstraps.emplace_back(start_bootstrap(bootstrap)).child.pid);
  }
  if (auto srun = srun_beside_script({own_executable(), format("{}{}", kHeadFlag, address_)}, handover_.environment)) {
    srun->orphan_signal = 0;
    start_head(*srun);
  }
}

void HeadStep::start_head(const Command& command) {
  const Descriptor null = open_null();
  children_.push_back(starter_ = spawn(command, {null.get(), head_output_.get(), head_output_.get()}).pid);
  deadline_ = monotonic_now() + handover_.launch.settings.timeouts.start / 2;
}

void HeadStep::forward(int signal) {
  is_stopping_ |= signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
  tell({0, signal});
}

void HeadStep::tell(TerminalEvent event) { head_ ? send_record(head_.get(), event) : unsent_.push_back(event); }

void HeadStep::on_child_exit(pid_t pid, int status) {
  if (std::erase(children_, pid) == 0) return;
  if (pid == starter_) starter_ = 0;
  tell({pid, status});
}

int HeadStep::watch(const std::function<void(ReceivedSignal)>& on_signal) {
  const Descriptor signals = open_signal_source();
  int status = SIGKILL;  // Unless the head's watchdog lives to tell.
  while (!head_ || !read_some(head_.get(), reinterpret_cast<char*>(&status), sizeof status)) {
    std::array<pollfd, 2> watched{{{signals.get(), POLLIN, 0}, {(head_ ? head_ : listener_).get(), POLLIN, 0}}};
    const Milliseconds wait = std::clamp<Milliseconds>(deadline_ - monotonic_now(), 0, kMinute);
    poll(watched.data(), watched.size(), head_ || is_child_ ? -1 : static_cast<int>(wait));
    while (const auto signal = read_signal(signals.get())) {
      if (signal->number != SIGCHLD) on_signal(*signal);
    }
    reap_children([this](pid_t pid, int exit) { on_child_exit(pid, exit); });
    if (!head_) await_head();
  }

  const auto is_spared = [this](pid_t pid) { return std::ranges::count(children_, pid) == 0; };
  await_children(kTimeToLeave, is_spared);
  for (const pid_t pid : list_children()) {
    if (!is_spared(pid)) kill(pid, SIGTERM);
  }
  await_children(kTimeToLeave, is_spared);
  return status;
}

void HeadStep::await_head() {
  head_ = accept_own_user(listener_.get());
  if (!head_) {
    if (!is_child_ && (starter_ == 0 || is_stopping_ || monotonic_now() >= deadline_)) return start_head_as_child();
    if (starter_ == 0)
      throw std::runtime_error("cannot start the launcher: " + printable(read_whole_file(head_output_)));
    return;
  }
  listener_.close();
  errno = send_handover(head_.get(), handover_);
  must(errno == 0 ? 0 : -1, "hand the job to the launcher");
  handover_ = {};  // The agents must see the end of their stdin when the head has gone.
  for (const TerminalEvent event : std::exchange(unsent_, {})) tell(event);
}

void HeadStep::start_head_as_child() {
  if (!is_stopping_) {
    const std::string said = read_whole_file(head_output_);
    const std::string reason = starter_ != 0 ? "it did not start in time" : printable(split(trim(said), '\n').back());
    write_all(STDERR_FILENO,
              as_own_lines(Error{format("Slurm gives dlrun's launcher no step of its own ({}), so scancel or the time "
                                        "limit could end it before a last save is committed",
                                        reason),
                                 "write exec dlrun, or trap : TERM before it, in the batch script"}));
  }
  if (starter_ != 0) kill(starter_, SIGTERM);
  is_child_ = true;
  start_head({.path = "/proc/self/exe",
              .arguments = {"dlrun", format("{}{}", kHeadFlag, address_)},
              .environment = handover_.environment,
              .orphan_signal = 0});
}

}  // namespace dlrun
