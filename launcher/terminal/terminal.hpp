#pragma once

#include <functional>

#include "terminal/console.hpp"
#include "terminal/prompts.hpp"

namespace dlrun {

// The user's side of a job, and a client of its head. It shows the output, hands stdin over as it is wanted, and says
// what the user's signals mean. It knows of the head only through the messages of protocol/terminal.hpp.
class Terminal {
 public:
  // `input` and `keyboard` are as in FromFront (front.hpp).
  Terminal(const Launch& launch, Descriptor input, Descriptor keyboard, std::function<void(TerminalMessage)> send);

  void receive(HeadMessage message);

  // From the front (front.hpp).
  void on_signal(int signal);
  void on_front_gone(Milliseconds timeout);

  bool is_debugging() const { return prompts_.is_in_use(); }
  // Whether stdin has data that the head has yet to get, or an end that is on its way.
  bool has_input_left() const;
  // Whether a program may yet write to stdin.
  bool is_input_open() const;
  // In place of JobEnded, for a job that goes on. It calls back once all has been written.
  void close(std::function<void()> on_closed);

  int exit_status() const { return exit_status_; }

 private:
  void on_progress();
  void finish(const std::optional<Error>& failure, std::function<void()> on_flushed);
  void send_input();

  const std::function<void(TerminalMessage)> send_;
  Console console_;
  Prompts prompts_;
  Watch input_;
  std::int64_t unacknowledged_ = 0;  // Bytes of output.
  std::function<void()> on_flushed_;
  int exit_status_ = kExitOwnFailure;  // Until the head says otherwise.
};

}  // namespace dlrun
