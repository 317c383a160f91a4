#include "commands/head_step.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "base/format.hpp"
#include "base/text.hpp"
#include "commands/head_process.hpp"
#include "head/job_driver.hpp"
#include "net/secret.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/sockets.hpp"
#include "os/watchdog.hpp"
#include "protocol/packing.hpp"
#include "slurm/allocation.hpp"
#include "slurm/srun_command.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeToLeave = 5 * kSecond;

struct Handover {
  Launch launch;
  Environment environment;
  pid_t batch_shell = 0;
  std::vector<StartedBootstrap> bootstraps;  // They stay the front's children.
  Descriptor input;                          // As in FromFront.
};

struct FrontEvent {
  pid_t bootstrap = 0;  // It has ended; 0 if the front has had a signal.
  int value = 0;        // The wait status, or the signal.
};

template <typename Record>
void send_record(int socket, const Record& record) {
  write_all(socket, {reinterpret_cast<const char*>(&record), sizeof record});
}

// A Handover without its descriptors.
struct PackedHandover {
  std::string launch;
  Environment environment;
  pid_t batch_shell = 0;
  std::vector<pid_t> bootstraps;
};

// Sends this process's stdout and stderr along. Returns 0 or an errno value.
int send_handover(int socket, const Handover& handover) {
  const Descriptor file = make_memory_file();
  std::vector<int> descriptors{file.get(), STDOUT_FILENO, STDERR_FILENO};
  std::vector<pid_t> pids;
  for (const auto& [child, stdio, errors] : handover.bootstraps) {
    pids.push_back(child.pid);
    descriptors.insert(descriptors.end(), {child.failure.get(), stdio.get(), errors.get()});
  }
  if (handover.input) descriptors.push_back(handover.input.get());

  const PackedHandover packed{pack_launch(handover.launch), handover.environment, handover.batch_shell, pids};
  const int problem = write_all(file.get(), packing::to_bytes(packed));
  return problem != 0 ? problem : send_descriptors(socket, descriptors);
}

// Makes the sender's stdout and stderr this process's. Absent if the sender has hung up.
std::optional<Handover> receive_handover(int socket) {
  std::vector<Descriptor> descriptors = receive_descriptors(socket);
  if (descriptors.empty()) return std::nullopt;
  auto next = descriptors.begin();
  const auto take = [&] { return next == descriptors.end() ? Descriptor() : std::move(*next++); };

  auto packed = packing::from_bytes<PackedHandover>(read_whole_file(take()));
  auto launch = packed ? unpack_launch(packed->launch) : std::nullopt;
  if (!launch) return std::nullopt;
  Handover handover{std::move(*launch), std::move(packed->environment), packed->batch_shell};

  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(take().get(), stream);
  for (const pid_t pid : packed->bootstraps) handover.bootstraps.push_back({{pid, take()}, take(), take()});
  handover.input = take();
  return handover;
}

// The front's view of the step. It is used as a Watchdog is.
class HeadStep {
 public:
  // Starts the bootstraps and the head. Signals must be blocked.
  HeadStep(const Launch& launch, const std::vector<Bootstrap>& bootstraps, pid_t batch_shell, Descriptor input);

  void forward(int signal);

  // Returns the head's wait status, once the steps have ended too.
  int watch(const SignalHandler& on_signal);

 private:
  void start_head(const Command& command);
  void await_head();
  void start_head_as_child();
  void tell(FrontEvent event);
  void on_child_exit(pid_t pid, int status);

  Handover handover_;
  std::string address_;
  Descriptor listener_;
  Descriptor head_;
  Descriptor head_output_ = make_memory_file();  // What srun says, and the head before it has the front's streams.
  std::vector<FrontEvent> unsent_;
  std::vector<pid_t> children_;
  pid_t starter_ = 0;  // The srun or the child that is to bring the head; 0 once it has ended.
  Milliseconds deadline_ = 0;
  bool is_child_ = false;
  bool is_stopping_ = false;
};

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

void HeadStep::tell(FrontEvent event) { head_ ? send_record(head_.get(), event) : unsent_.push_back(event); }

void HeadStep::on_child_exit(pid_t pid, int status) {
  if (std::erase(children_, pid) == 0) return;
  if (pid == starter_) starter_ = 0;
  tell({pid, status});
}

int HeadStep::watch(const SignalHandler& on_signal) {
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
  for (const FrontEvent event : std::exchange(unsent_, {})) tell(event);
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

// Returns whether the front may send more.
bool read_front_event(int socket, pid_t batch_shell, HeadProcess& process) {
  FrontEvent event;
  const auto count = read_some(socket, reinterpret_cast<char*>(&event), sizeof event);
  if (!count) return true;
  const auto shell = read_process_status(batch_shell);
  const bool has_script_ended = !shell || shell->state == 'Z';
  BootstrapSet& bootstraps = process.head().bootstraps();
  // Slurm kills the script's processes one by one, so the front may yet tell of an srun's death.
  if (*count == sizeof event && !(has_script_ended && event.bootstrap != 0)) {
    event.bootstrap == 0 ? process.terminal().on_signal(event.value)
                         : bootstraps.on_bootstrap_exit(event.bootstrap, event.value);
    return true;
  }
  // If the script has ended too, it is the end of the Slurm job that has taken the front.
  has_script_ended ? process.terminal().on_signal(SIGTERM) : process.terminal().on_front_gone(kSecond);
  bootstraps.forget_bootstraps(!has_script_ended);
  return false;
}

[[noreturn]] void run_head(Handover& handover, Descriptor lifeline, Descriptor socket) {
  const Launch& launch = handover.launch;
  auto bootstraps = plan_bootstraps(launch.settings, launch.ways, launch.transport,
                                    name_of(launch.settings.job.program.name), handover.environment);
  if (!bootstraps) _exit(kExitOwnFailure);  // The front has planned the same.
  HeadProcess process(set_up_head(launch, std::move(*bootstraps), std::move(handover.bootstraps)),
                      {std::move(lifeline), std::move(handover.input)});
  Watch front;
  front = Watch(std::move(socket), [&] {
    if (!read_front_event(front.descriptor(), handover.batch_shell, process)) front.want({});
  });
  front.want({.read = true});
  JobDriver job(process.head());
  exit_promptly(process.run(job));
}

}  // namespace

std::optional<pid_t> shell_to_outlive(const Launch& launch, const Environment& environment) {
  if (launch.transport.via != Via::kSrun || launch.transport.allocate) return std::nullopt;
  const auto shell = find_batch_shell(environment);
  return shell == getpid() ? std::nullopt : shell;
}

int run_with_head_step(const Launch& launch, const std::vector<Bootstrap>& bootstraps, pid_t batch_shell) {
  block_signals();
  Pipe input = make_input_pipe(launch);
  HeadStep step(launch, bootstraps, batch_shell, std::move(input.read_end));
  return serve_shell(
      std::move(input.write_end), {}, [&](int signal) { step.forward(signal); },
      [&](const SignalHandler& on_signal) { return step.watch(on_signal); });
}

int run_head_step(const std::string& address) {
  block_signals();
  const Descriptor front = call_own_user(address);
  auto handover = front ? receive_handover(front.get()) : std::nullopt;
  if (!handover) {
    write_all(STDERR_FILENO, "the step cannot reach the batch script's dlrun\n");
    return kExitOwnFailure;
  }
  clearenv();
  for (const auto& [name, value] : handover->environment) setenv(name.c_str(), value.c_str(), 1);

  Watchdog watchdog([&](Descriptor lifeline) { run_head(*handover, std::move(lifeline), duplicate(front.get())); });
  handover.reset();

  // Whatever else Slurm sends to the job's steps, the agents get too, and tell of.
  const auto on_signal = [&](ReceivedSignal signal) {
    if (signal.number == SIGTERM) kill(watchdog.child(), SIGTERM);
  };
  send_record(front.get(), watchdog.watch(on_signal, -1));
  return 0;
}

}  // namespace dlrun
