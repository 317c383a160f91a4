#pragma once

#include <string_view>

#include "protocol/terminal.hpp"

namespace dlrun {

// Where a debugger's prompts are shown.
class Display {
 public:
  virtual ~Display() = default;

  virtual void write(const Output& output) = 0;
  // Says it if the user wants at least this verbosity.
  virtual void say(Verbosity verbosity, std::string_view text) = 0;
  virtual bool has_room() const = 0;

  // Only if stdin is a terminal. These go there, wherever stdout and stderr lead.
  virtual void say_on_screen(std::string_view /*text*/) {}
  virtual void write_prompt(std::string_view /*bytes*/) {}
  virtual void end_prompt() {}
};

}  // namespace dlrun
