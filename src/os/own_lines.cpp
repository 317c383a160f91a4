#include "os/own_lines.hpp"

#include <unistd.h>

#include "base/environment.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kHintLabel = "hint:";
constexpr std::string_view kBoldRed = "1;31";
constexpr std::string_view kBoldYellow = "1;33";
constexpr std::string_view kCyan = "36";

bool stderr_takes_colour() {
  if (isatty(STDERR_FILENO) == 0) return false;
  const Environment environment = current_environment();
  return !lookup(environment, "NO_COLOR") && lookup(environment, "TERM").value_or("dumb") != "dumb";
}

std::string painted(std::string_view text, std::string_view colour) {
  return format("\033[{}m{}\033[0m", colour, text);
}

}  // namespace

std::string lines_of(std::string_view program, std::string_view text, Tone tone) {
  std::string lines;
  if (text.empty()) return lines;
  const bool in_colour = stderr_takes_colour();
  for (const auto line : split(text, '\n')) {
    std::string prefix = format("{}:", program);
    std::string shown = printable(line);
    if (in_colour && lines.empty() && tone != Tone::kPlain)
      prefix = painted(prefix, tone == Tone::kError ? kBoldRed : kBoldYellow);
    if (in_colour && shown.starts_with(kHintLabel)) shown.replace(0, kHintLabel.size(), painted(kHintLabel, kCyan));
    lines += format("{} {}\n", prefix, shown);
  }
  return lines;
}

std::string lines_of(std::string_view program, const Error& error) {
  return lines_of(program, with_hint(error), Tone::kError);
}

std::string with_hint(const Error& error) {
  return error.hint.empty() ? error.message : format("{}\n{} {}", error.message, kHintLabel, error.hint);
}

}  // namespace dlrun
