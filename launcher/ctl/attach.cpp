#include "ctl/attach.hpp"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/format.hpp"
#include "ctl/protocol.hpp"
#include "os/background.hpp"
#include "os/own_lines.hpp"
#include "os/signals.hpp"
#include "terminal/front.hpp"

namespace dlrun::ctl {
namespace {

constexpr int kRetryPause = 200;

std::atomic<int> stop_signal = 0;  // The first.

void say(const std::string& text) { write_all(STDERR_FILENO, lines_of("dlrun-ctl", text)); }

[[noreturn]] void leave_running(const std::string& job) {
  say(format("job {0} goes on; dlrun-ctl attach {0} comes back to it", job));
  _exit(0);
}

// The job may be between two heads.
void pass_on(const std::string& job, bool here_only, int signal) {
  while (true) {
    const Findings found = find_jobs(job, here_only);
    if (found.jobs.empty() && found.gaps.empty()) return;
    const auto answer =
        found.jobs.empty() ? std::nullopt : connect_to(found.jobs[0])->ask({"interrupt", std::to_string(signal)});
    if (answer && *answer != no_head_answer()) return;
    poll(nullptr, 0, kRetryPause);
  }
}

// On threads of their own, since the output may be waiting for its reader, and a signal for the job.
[[noreturn]] void serve_signals(const std::string& job, bool here_only) {
  const Descriptor source = open_signal_source();
  while (true) {
    pollfd readable{source.get(), POLLIN, 0};
    poll(&readable, 1, -1);
    const auto signal = read_signal(source.get());
    if (!signal || signal->number == SIGCHLD || is_waived(*signal)) continue;
    const int number = signal->number;
    if (number == SIGQUIT || number == SIGHUP) leave_running(job);
    if ((number == SIGINT || number == SIGTERM) && stop_signal == 0) stop_signal = number;
    number == SIGTSTP ? succumb_to(SIGTSTP) : run_detached([=] { pass_on(job, here_only, number); });
  }
}

[[noreturn]] void follow(FollowedJob job, bool is_from_start) {
  block_signals();
  const std::string id = job.id;
  run_detached([id, here_only = job.here_only] { serve_signals(id, here_only); });
  const auto greet = [&] {
    say(format("attached to job {}; Ctrl-C stops it, and Ctrl-\\ or closing this terminal leaves it running", id));
  };
  const auto end =
      Follower(std::move(job), {.is_from_start = is_from_start, .follows = true, .on_attached = greet}).run();
  if (!end) {
    write_all(STDERR_FILENO, lines_of("dlrun-ctl", end.error()));
    _exit(end.error().status);
  }
  if (!*end) leave_running(id);
  // A shell ends a loop or a script on Ctrl-C only if its child died of the signal.
  if (stop_signal != 0 && **end == kExitSignalBase + stop_signal) succumb_to(stop_signal);
  _exit(**end);
}

}  // namespace

void attach(FollowedJob job) { follow(std::move(job), false); }

void attach_from_start(const std::string& job) { follow({job}, true); }

}  // namespace dlrun::ctl
