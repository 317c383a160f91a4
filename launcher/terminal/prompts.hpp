#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "os/event_loop.hpp"
#include "terminal/display.hpp"
#include "terminal/keyboard.hpp"

namespace dlrun {

// Gives the user to one debugger's prompt at a time. With a keyboard, that gets the keys and the screen. Without one,
// it gets the lines of stdin.
class Prompts {
 public:
  // `keyboard` leads to the front, and is empty unless stdin is a terminal. `patience` is the wait for a first command.
  Prompts(Display& display, Descriptor keyboard, Milliseconds patience, std::function<void(TerminalMessage)> send);

  void receive(FromPrompt message);
  void on_input_line(std::string line);
  void on_room();
  // Those of the agents from `first` up to `end`.
  void drop(int first, int end);
  // At an attempt's end.
  void drop_all();
  bool is_in_use() const { return holder_ || !waiting_.empty() || is_stepping_; }
  void on_front_gone() { modes_.restore(); }

 private:
  struct Prompt : PromptWanted {
    PromptId id;
  };
  enum class Keyboard { kFree, kAskedFor, kAwaitsTypedAhead, kTaken };

  void on_wanted(Prompt prompt);
  void on_text(const std::string& bytes);
  void on_left(const PromptLeft& left);
  void pass_turn();
  void grant();
  void tell(decltype(ToPrompt::event) event) { send_(ToPrompt{holder_->id, std::move(event)}); }
  void say(const std::string& text);
  void name_those_waiting();

  void read_keyboard();
  void on_typed_ahead(const std::string& lines);
  void send_keys();
  void free_keyboard();
  void answer_with_command();

  Display& display_;
  const std::function<void(TerminalMessage)> send_;
  const Milliseconds patience_;

  std::vector<Prompt> waiting_;
  std::optional<Prompt> holder_;
  std::optional<Prompt> last_holder_;
  bool is_stepping_ = false;  // The last holder, which keeps its turn for a while.
  bool owes_shown_ = false;
  Timer turn_{[this] { pass_turn(); }};
  Timer news_{[this] { name_those_waiting(); }};

  Watch keys_;
  TerminalModes modes_;
  Keyboard keyboard_ = Keyboard::kFree;
  std::string typed_;          // Yet to be sent.
  std::string sent_;           // To the holder.
  std::size_t left_over_ = 0;  // So much of typed_ is from before the keyboard was last freed.

  bool wants_command_ = false;
  bool has_had_command_ = false;
  bool has_input_ended_ = false;
  Timer first_command_{[this] { on_input_line(""); }};
};

}  // namespace dlrun
