#include "ctl/screen.hpp"

#define NCURSES_NOMACROS
#define NCURSES_WIDECHAR 1
#include <curses.h>

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <cwchar>

#include "base/text.hpp"
#include "devices/library.hpp"

#define LOADED(curses, function) (curses)->library.find<decltype(function)>(#function)

namespace dlrun::ctl {
namespace {

constexpr const char* kLibrary = "libncursesw.so.6";
constexpr std::wstring_view kCut = L"...";

// What the user's locale cannot show becomes a question mark.
std::wstring widened(std::string_view text) {
  std::wstring wide;
  while (const auto character = first_character(text)) {
    const auto code = static_cast<wchar_t>(character->code);
    wide += wcwidth(code) < 0 ? L'?' : code;
    text.remove_prefix(character->length);
  }
  return wide;
}

std::wstring fitted(const ScreenLine& line, int width) {
  std::wstring text = widened(line.text);
  int excess = wcswidth(text.data(), text.size()) - width;
  if (excess > 0 && line.label_size > 0) {
    excess += kCut.size();
    std::size_t end = line.label_size;
    while (excess > 0 && end < text.size()) excess -= wcwidth(text[end++]);
    text.replace(line.label_size, end - line.label_size, kCut);
  }
  for (; excess > 0; text.pop_back()) excess -= wcwidth(text.back());
  if (line.is_bar) text.append(-excess, L' ');
  return text;
}

}  // namespace

struct Screen::Curses {
  Library library{kLibrary};
  WINDOW* window = nullptr;
};

Result<std::unique_ptr<Screen>> Screen::open() {
  auto curses = std::make_unique<Curses>();
  if (!curses->library) return Error{std::string("a live table needs ") + kLibrary, "install ncurses on this host"};
  std::setlocale(LC_CTYPE, "");
  // They would override the window's size for good.
  unsetenv("LINES");
  unsetenv("COLUMNS");
  // A server seldom knows the newest terminals, and they all understand xterm's codes.
  const auto start = LOADED(curses, newterm);
  if (start(nullptr, stdout, stdin) == nullptr && start("xterm", stdout, stdin) == nullptr)
    return Error{"a live table needs a description of this terminal", "install the terminfo files on this host"};
  curses->window = LOADED(curses, newwin)(0, 0, 0, 0);
  LOADED(curses, cbreak)();
  LOADED(curses, noecho)();
  LOADED(curses, curs_set)(0);
  LOADED(curses, keypad)(curses->window, true);
  LOADED(curses, nodelay)(curses->window, true);
  return std::unique_ptr<Screen>(new Screen(std::move(curses)));
}

Screen::Screen(std::unique_ptr<Curses> curses) : curses_(std::move(curses)) {}

Screen::~Screen() { leave(); }

void Screen::leave() { LOADED(curses_, endwin)(); }

int Screen::width() const { return LOADED(curses_, getmaxx)(curses_->window); }

int Screen::height() const { return LOADED(curses_, getmaxy)(curses_->window); }

std::optional<Screen::Key> Screen::read_key() {
  switch (LOADED(curses_, wgetch)(curses_->window)) {
    case ERR:
      return std::nullopt;
    case 'q':
      return Key::kQuit;
    case 'k':
    case KEY_UP:
      return Key::kUp;
    case 'j':
    case KEY_DOWN:
      return Key::kDown;
    case 'b':
    case KEY_PPAGE:
      return Key::kPageUp;
    case ' ':
    case KEY_NPAGE:
      return Key::kPageDown;
    case 'g':
    case KEY_HOME:
      return Key::kHome;
    case 'G':
    case KEY_END:
      return Key::kEnd;
    default:
      return Key::kOther;
  }
}

void Screen::draw(const std::vector<ScreenLine>& lines) {
  WINDOW* window = curses_->window;
  LOADED(curses_, werase)(window);
  for (int row = 0; row < std::min<int>(height(), std::ssize(lines)); ++row) {
    LOADED(curses_, wattrset)(window, lines[row].is_bar ? A_REVERSE : A_NORMAL);
    LOADED(curses_, mvwaddwstr)(window, row, 0, fitted(lines[row], width()).c_str());
  }
  LOADED(curses_, wrefresh)(window);
}

}  // namespace dlrun::ctl
