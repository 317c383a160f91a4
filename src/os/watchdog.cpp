#include "os/watchdog.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

#include "os/processes.hpp"
#include "os/spawn.hpp"

namespace dlrun {

// In memory that the watchdog and the child share.
struct Pulse {
  static constexpr int kBeatsToLimit = 8;

  std::atomic<Milliseconds> period;  // 0 until the child asks to be watched.
  std::atomic<int> missed_beats;
  std::atomic<bool> outlives_upstream;
  std::atomic<pid_t> awaited;
  std::atomic<int> exit_status = -1;  // Once the child is exiting.
};

namespace {

Pulse* shared_pulse = nullptr;

Pulse* make_pulse() {
  void* memory = mmap(nullptr, sizeof(Pulse), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  must(memory == MAP_FAILED ? -1 : 0, "map memory");
  return new (memory) Pulse();
}

constexpr Milliseconds kTimeToLeave = 3 * kSecond;
constexpr Milliseconds kTimeToExit = 500;
constexpr Milliseconds kSweepLimit = 5 * kSecond;

}  // namespace

Watchdog::Watchdog(const std::function<void(Descriptor)>& body)
    : inherited_children_(list_children()), pulse_(make_pulse()) {
  become_subreaper();
  auto [ours, theirs] = make_socket_pair();
  child_ = must(fork(), "start a process");
  if (child_ == 0) {
    ours.close();
    shared_pulse = pulse_;
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGCONT);  // A child that has been stopped would not see its lifeline end.
    become_subreaper();
    body(std::move(theirs));
    _exit(0);
  }
  lifeline_ = std::move(ours);
}

void Watchdog::forward(int signal) { write_all(lifeline_.get(), std::string(1, static_cast<char>(signal))); }

int Watchdog::watch(const std::function<void(ReceivedSignal)>& on_signal, int upstream, Milliseconds respite) {
  const int status = wait_for_child(on_signal, upstream);
  if (release_note_) return 0;
  // A shell can leave children to us, as in `dlrun train > >(tee log)`. No process of the job shares our session.
  const pid_t session = getsid(0);
  const auto is_spared = [&](pid_t pid) {
    return (is_child_stuck_ && pid == child_) || pid == pulse_->awaited || getsid(pid) == session ||
           std::count(inherited_children_.begin(), inherited_children_.end(), pid) > 0;
  };
  await_children(respite, is_spared);
  kill_descendants(kSweepLimit, is_spared);
  if (pulse_->awaited != 0) waitpid(pulse_->awaited, nullptr, 0);
  return status;
}

int Watchdog::wait_for_child(const std::function<void(ReceivedSignal)>& on_signal, int upstream) {
  const Descriptor signals = open_signal_source();
  std::array<pollfd, 3> watched{{{signals.get(), POLLIN, 0}, {upstream, POLLRDHUP, 0}, {lifeline_.get(), POLLIN, 0}}};
  std::optional<Milliseconds> kill_time;
  std::optional<Milliseconds> exit_time;
  std::optional<int> child_status;
  while (!child_status && !release_note_) {
    if (!exit_time && pulse_->exit_status >= 0) exit_time = monotonic_now() + kTimeToExit;
    is_child_stuck_ = exit_time && monotonic_now() >= *exit_time;
    if (is_child_stuck_) return W_EXITCODE(pulse_->exit_status, 0);
    const Milliseconds period = pulse_->period;
    const auto deadline = sooner(kill_time, exit_time);
    const Milliseconds wait = deadline     ? std::max<Milliseconds>(*deadline - monotonic_now(), 0)
                              : period > 0 ? period
                                           : -1;
    if (poll(watched.data(), watched.size(), static_cast<int>(wait)) == 0) {
      if (kill_time ? !pulse_->outlives_upstream : ++pulse_->missed_beats > Pulse::kBeatsToLimit) kill(child_, SIGKILL);
      kill_time.reset();
    }
    if (std::exchange(watched[1].revents, 0) != 0) {
      watched[1].fd = -1;
      kill_time = monotonic_now() + kTimeToLeave;
    }
    while (const auto signal = read_signal(signals.get())) {
      if (signal->number != SIGCHLD) on_signal(*signal);
    }
    reap_children([&](pid_t pid, int status) {
      if (pid == child_) child_status = status;
    });
    if (!read_release_note()) watched[2].fd = -1;
  }
  return child_status.value_or(0);
}

// Returns whether one may yet come.
bool Watchdog::read_release_note() {
  std::array<char, 4096> note{};
  const ssize_t count = recv(lifeline_.get(), note.data(), note.size(), MSG_DONTWAIT);
  if (count > 0) release_note_.emplace(note.data(), count);
  return count < 0 && errno == EAGAIN;
}

void exit_promptly(int status) {
  if (shared_pulse != nullptr) {
    shared_pulse->exit_status = status;
    kill(getppid(), SIGCHLD);  // Wakes it.
  }
  _exit(status);
}

WatchdogLink::WatchdogLink(Descriptor lifeline, Handlers handlers)
    : handlers_(std::move(handlers)),
      lifeline_(std::move(lifeline), [this] { read_lifeline(); }),
      signals_(open_signal_source(),
               [this] {
                 while (const auto signal = read_signal(signals_.descriptor())) handlers_.on_own_signal(*signal);
               }),
      pulse_([this] {
        shared_pulse->missed_beats = 0;
        pulse_.start(shared_pulse->period);
      }) {
  lifeline_.want({.read = true});
  signals_.want({.read = true});
}

void WatchdogLink::have_watchdog_kill_if_frozen(Milliseconds limit) {
  shared_pulse->period = std::clamp<Milliseconds>(limit / Pulse::kBeatsToLimit, 1, kHour);
  pulse_.start(0);
  kill(getppid(), SIGCHLD);  // Wakes it, and means nothing.
}

void WatchdogLink::release_watchdog(std::string_view note) {
  if (!lifeline_) return;
  const pid_t watchdog = getppid();
  if (write_all(lifeline_.descriptor(), note) == 0) kill(watchdog, SIGCONT);  // Ctrl-Z may have stopped it.
  lifeline_ = {};
}

void WatchdogLink::have_watchdog_ignore_upstream() { shared_pulse->outlives_upstream = true; }

void WatchdogLink::have_watchdog_await(pid_t pid) { shared_pulse->awaited = pid; }

void WatchdogLink::read_lifeline() {
  char signal = 0;
  const auto count = read_some(lifeline_.descriptor(), &signal, 1);
  if (count == 1) handlers_.on_forwarded_signal(signal);
  if (count == 0) {
    lifeline_ = {};
    handlers_.on_watchdog_gone();
  }
}

}  // namespace dlrun
