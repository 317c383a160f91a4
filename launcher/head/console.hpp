#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "head/line_mixer.hpp"
#include "os/background.hpp"
#include "os/event_loop.hpp"

namespace dlrun {

enum class Verbosity { kQuiet, kNormal, kVerbose };

// Begins each line with "dlrun: ".
std::string as_own_lines(std::string_view text);
std::string as_own_lines(const Error& error);
std::string as_own_lines(Verbosity verbosity, std::string_view text);  // What even -q shows is a warning.

// The launcher's stdout and stderr. They stay blocking, since they are shared with the shell, and threads write them.
class Console {
 public:
  struct Style {
    bool label = false;
    bool timestamp = false;
    Verbosity verbosity = Verbosity::kNormal;
    bool tag = false;  // mpirun's label.
  };

  struct Handlers {
    std::function<void()> on_progress;
    std::function<void()> on_reader_gone;  // Of stdout or stderr, once for each.
  };

  Console(Style style, Handlers handlers);

  // Call before each attempt's output. It ends the last attempt's lines; torchrun's prefixes name local ranks and
  // hosts.
  void label_ranks(const JobSpec& job, const Plan& plan);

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

  Style style_;
  Handlers handlers_;
  std::vector<std::unique_ptr<Destination>> destinations_;  // Only one when both streams lead to the same file.
  Timer ticker_;
};

}  // namespace dlrun
