// Between a debugger's prompt in a rank (launcher/features/debugger) and the terminal, which serves one at a time. The
// head only passes these on. A prompt lasts from where the debugger stops until it lets the program run again.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace dlrun {

struct PromptId {
  int agent = 0;
  int number = 0;

  bool operator==(const PromptId&) const = default;
};

// From the prompt.

struct PromptWanted {
  int rank = 0;
  int pid = 0;
  std::string host;
  std::string place;  // "train.py:41".
};

// Unless the prompt is ending, no more follows until PromptShown.
struct PromptText {
  std::string bytes;
};

// Only without a keyboard.
struct CommandWanted {};

struct PromptLeft {
  enum class How : std::uint8_t { kStep, kContinue, kEnd };

  How how = How::kEnd;
  std::int64_t keys_received = 0;
  std::string keys_unread;  // Of those.
};

struct FromPrompt {
  PromptId id;
  std::variant<PromptWanted, PromptText, CommandWanted, PromptLeft> event;
};

// To the prompt.

struct WindowSize {
  int rows = 0;
  int columns = 0;
};

struct PromptGranted {
  bool has_keyboard = false;
  WindowSize window;
};

struct PromptKeys {
  std::string bytes;  // Empty if the user's terminal has hung up.
  WindowSize window;
};

struct PromptCommand {
  std::string line;  // Empty if there is no more.
};

struct PromptShown {};

struct ToPrompt {
  PromptId id;
  std::variant<PromptGranted, PromptKeys, PromptCommand, PromptShown> event;
};

// Commands that are piped to dlrun, or typed ahead of a prompt, have been sent to the rank that reads stdin. They are
// taken back from its pipe, as if all ranks shared that.

struct InputLineWanted {
  bool is_typed_ahead = false;  // All that the pipe holds now is wanted, and not the next line.
};

struct InputLine {
  std::string line;  // Empty at the end of stdin.
};

}  // namespace dlrun
