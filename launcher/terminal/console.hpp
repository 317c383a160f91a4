#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launch/launch.hpp"
#include "os/background.hpp"
#include "os/event_loop.hpp"
#include "protocol/terminal.hpp"
#include "terminal/display.hpp"
#include "terminal/line_mixer.hpp"
#include "terminal/prompt_line.hpp"

namespace dlrun {

// Whether stdout and stderr lead to the same file.
bool streams_meet();

// The user's stdout and stderr. They stay blocking, since they are shared with the shell, and threads write them.
class Console final : public Display {
 public:
  struct Handlers {
    std::function<void()> on_progress;
    std::function<void()> on_reader_gone;  // Of stdout or stderr, once for each.
  };

  Console(OutputStyle style, Handlers handlers);

  // Call before each attempt's output. It ends the last attempt's lines; torchrun's prefixes name local ranks and
  // hosts.
  void label_ranks(AttemptStarted attempt);

  void write(const Output& output) override;
  void say(Verbosity verbosity, std::string_view text) override;
  void say_on_screen(std::string_view text) override;
  void write_prompt(std::string_view bytes) override;
  void end_prompt() override;

  // The last call: releases unfinished lines, and adds the failure, if any.
  void finish(const std::optional<Error>& failure);

  bool has_room() const override;
  bool is_flushed() const;
  // Once it is flushed: whether a stream lacks its end, with nothing there to say so.
  bool is_cut_short() const;

 private:
  struct Destination {
    Destination(Console& console, int standard_stream);

    int descriptor;
    bool is_screen;
    LineMixer mixer;
    BackgroundWriter writer;
    bool has_lost_reader = false;
    bool has_failed = false;
  };

  Destination& destination_of(Stream stream);
  void write(int rank, Stream stream, std::string_view bytes);
  void pass_on(Destination& destination);
  void write_on_screen(std::string bytes);
  void end_lines();
  void on_write_error(Destination& destination, int error_number);
  void stamp(Destination& destination) const;
  void tick();

  OutputStyle style_;
  Handlers handlers_;
  std::vector<std::unique_ptr<Destination>> destinations_;  // Only one when both streams lead to the same file.
  std::optional<PromptLine> prompt_;
  Timer ticker_;
};

}  // namespace dlrun
