#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "launch/launch.hpp"
#include "os/background.hpp"
#include "os/event_loop.hpp"
#include "protocol/terminal.hpp"
#include "terminal/line_mixer.hpp"

namespace dlrun {

// The user's stdout and stderr. They stay blocking, since they are shared with the shell, and threads write them.
class Console {
 public:
  struct Handlers {
    std::function<void()> on_progress;
    std::function<void()> on_reader_gone;  // Of stdout or stderr, once for each.
  };

  Console(OutputStyle style, Handlers handlers);

  // Call before each attempt's output. It ends the last attempt's lines; torchrun's prefixes name local ranks and
  // hosts.
  void label_ranks(AttemptStarted attempt);

  void write(const Output& output);

  // Says it if the user wants at least this verbosity.
  void say(Verbosity verbosity, std::string_view text);

  // The last call: releases unfinished lines, and adds the failure, if any.
  void finish(const std::optional<Error>& failure);

  bool has_room() const;
  bool is_flushed() const;
  // Once it is flushed: whether a stream lacks its end, with nothing there to say so.
  bool is_cut_short() const;

 private:
  struct Destination {
    Destination(Console& console, int standard_stream);

    int descriptor;
    LineMixer mixer;
    BackgroundWriter writer;
    bool has_lost_reader = false;
    bool has_failed = false;
  };

  Destination& destination_of(Stream stream);
  void write(int rank, Stream stream, std::string_view bytes);
  void pass_on(Destination& destination);
  void end_lines();
  void on_write_error(Destination& destination, int error_number);
  void stamp(Destination& destination) const;
  void tick();

  OutputStyle style_;
  Handlers handlers_;
  std::vector<std::unique_ptr<Destination>> destinations_;  // Only one when both streams lead to the same file.
  Timer ticker_;
};

// The user's side of a job, and a client of its head. It shows the output, hands stdin over as it is wanted, and says
// what the user's signals mean. It knows of the head only through the messages of protocol/terminal.hpp.
class Terminal {
 public:
  // `input` is the user's stdin, and empty if no rank reads it.
  Terminal(OutputStyle style, Descriptor input, std::function<void(TerminalMessage)> send);

  void receive(HeadMessage message);

  // From the front (front.hpp).
  void on_signal(int signal);
  void on_front_gone(Milliseconds timeout) { send_(KillJob{timeout}); }

  int exit_status() const { return exit_status_; }

 private:
  void on_progress();
  void send_input();

  const std::function<void(TerminalMessage)> send_;
  Console console_;
  Watch input_;
  std::int64_t unacknowledged_ = 0;  // Bytes of output.
  bool owes_flushed_ = false;
  int exit_status_ = kExitOwnFailure;  // Until the head says otherwise.
};

}  // namespace dlrun
