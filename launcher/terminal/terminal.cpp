#include "terminal/terminal.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/overloaded.hpp"

namespace dlrun {
namespace {

int events_of(int descriptor) {
  pollfd watched{descriptor, POLLIN, 0};
  poll(&watched, 1, 0);
  return watched.revents;
}

}  // namespace

Terminal::Terminal(const Launch& launch, Descriptor input, Descriptor keyboard,
                   std::function<void(TerminalMessage)> send)
    : send_(std::move(send)),
      console_(launch.style,
               {.on_progress = [this] { on_progress(); }, .on_reader_gone = [this] { send_(ReaderGone{}); }}),
      prompts_(console_, std::move(keyboard), launch.settings.timeouts.start, send_),
      input_(input ? Watch(std::move(input), [this] { send_input(); }) : Watch()) {}

void Terminal::receive(HeadMessage message) {
  handle_message(
      Overloaded{
          [&](const Output& output) {
            console_.write(output);
            unacknowledged_ += std::ssize(output.bytes);
            on_progress();
          },
          [&](const Notice& notice) { console_.say(notice.verbosity, notice.text); },
          [&](AttemptStarted& attempt) {
            prompts_.drop_all();
            console_.label_ranks(std::move(attempt));
          },
          [&](InputWanted) { input_.want({.read = true}); },
          [&](FromPrompt& event) { prompts_.receive(std::move(event)); },
          [&](InputLine& input) { prompts_.on_input_line(std::move(input.line)); },
          [&](AgentsLost lost) { prompts_.drop(lost.first, lost.end); },
          [&](const JobEnded& end) { finish(end.failure, [this] { send_(Flushed{console_.is_cut_short()}); }); },
          [&](const FinalNotice& notice) {
            write_all(STDERR_FILENO, std::visit([](const auto& it) { return as_own_lines(it); }, notice.content));
          },
          [&](Exit exit) { exit_status_ = exit.status; },
      },
      message);
}

void Terminal::on_signal(int signal) {
  if (signal == SIGUSR1 || signal == SIGUSR2) return send_(UserSignal{signal});
  if (signal == SIGTSTP || signal == SIGCONT) return send_(SuspendJob{signal == SIGTSTP});
  send_(StopJob{signal});
}

void Terminal::on_front_gone(Milliseconds timeout) {
  prompts_.on_front_gone();
  send_(KillJob{timeout});
}

void Terminal::on_progress() {
  prompts_.on_room();
  if (unacknowledged_ >= kTerminalWindow / 4 && console_.has_room())
    send_(OutputTaken{std::exchange(unacknowledged_, 0)});
  if (on_flushed_ && console_.is_flushed()) std::exchange(on_flushed_, nullptr)();
}

void Terminal::finish(const std::optional<Error>& failure, std::function<void()> on_flushed) {
  prompts_.drop_all();
  console_.finish(failure);
  on_flushed_ = std::move(on_flushed);
  on_progress();
}

// The front reads stdin, and closes input_ at its end.
bool Terminal::has_input_left() const {
  if (input_ && (events_of(input_.descriptor()) & POLLIN) != 0) return true;
  return is_input_open() && events_of(STDIN_FILENO) != 0;
}

bool Terminal::is_input_open() const {
  return input_ && isatty(STDIN_FILENO) == 0 && (events_of(input_.descriptor()) & POLLHUP) == 0;
}

void Terminal::close(std::function<void()> on_closed) {
  input_ = {};
  finish(std::nullopt, std::move(on_closed));
}

void Terminal::send_input() {
  static std::array<char, 65536> buffer;
  const auto count = read_some(input_.descriptor(), buffer.data(), buffer.size());
  if (!count) return;
  input_.want({});
  send_(Input{std::string(buffer.data(), *count)});
}

}  // namespace dlrun
