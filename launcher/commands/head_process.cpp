#include "commands/head_process.hpp"

#include <unistd.h>

#include <csignal>

#include "protocol/packing.hpp"

namespace dlrun {

HeadProcess::HeadProcess(Head::Setup setup, FromFront front)
    : terminal_(setup.launch, std::move(front.input), std::move(front.keyboard),
                [this](TerminalMessage message) { head_.receive(std::move(message)); }),
      head_(
          std::move(setup), [this](HeadMessage message) { terminal_.receive(std::move(message)); }, this),
      watchdog_(std::move(front.lifeline),
                {.on_forwarded_signal = [this](int signal) { on_forwarded_signal(signal); },
                 .on_own_signal = [this](ReceivedSignal signal) { head_.on_own_signal(signal.number); },
                 .on_watchdog_gone = [this] { release_ ? complete_release() : terminal_.on_front_gone(0); }}) {}

int HeadProcess::run(Decider& decider) {
  head_.run(decider);
  if (release_) {  // A slow terminal has yet to show what came before the detach.
    on_released_ = stop_event_loop;
    run_event_loop();
    complete_release();
  }
  return terminal_.exit_status();
}

// A signal ends the wait for a terminal that takes no more output.
void HeadProcess::on_forwarded_signal(int signal) {
  if (!release_) return terminal_.on_signal(signal);
  if (signal != SIGCONT) complete_release();
}

void HeadProcess::release(FrontRelease release, std::function<void()> on_done) {
  if (terminal_.is_input_open() && !release.notice.empty()) release.notice += "\nthe job gets no more of this stdin";
  release_ = std::move(release);
  on_released_ = std::move(on_done);
  terminal_.close([this] { complete_release(); });
}

// Whoever reads the streams, such as sshd or a shell's $(...), waits until every process has closed them.
void HeadProcess::complete_release() {
  if (!release_) return;
  const Descriptor null = open_null();
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null.get(), stream);
  watchdog_.release_watchdog(packing::to_bytes(*std::exchange(release_, std::nullopt)));
  if (on_released_) on_released_();
}

}  // namespace dlrun
