// The terminal as a full screen, through ncurses. The library is loaded on use, so that dlrun-ctl needs only libc, and
// so that it is the machine's own, which knows where that machine keeps its descriptions of terminals.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace dlrun::ctl {

struct ScreenLine {
  std::string text;            // UTF-8.
  bool is_bar = false;         // In reverse video, across the screen.
  std::size_t label_size = 0;  // In ASCII characters. If not 0, a line that is too long loses what follows the label.
};

class Screen {
 public:
  enum class Key { kOther, kQuit, kUp, kDown, kPageUp, kPageDown, kHome, kEnd };

  // Takes over stdout, which is a terminal. Call it before there are threads.
  static Result<std::unique_ptr<Screen>> open();
  ~Screen();

  int width() const;
  int height() const;

  // It does not wait. A change of size counts as a key.
  std::optional<Key> read_key();
  void draw(const std::vector<ScreenLine>& lines);
  // Restores the terminal until the next draw.
  void leave();

 private:
  struct Curses;

  explicit Screen(std::unique_ptr<Curses> curses);

  std::unique_ptr<Curses> curses_;
};

}  // namespace dlrun::ctl
