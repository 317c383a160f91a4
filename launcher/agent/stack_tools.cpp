#include "agent/stack_tools.hpp"

#include <climits>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostFrames = 200;
constexpr std::size_t kLongestFunction = 512;

// Takes the last `separator` and all after it off `text`, and returns the latter.
std::string_view cut_last(std::string_view& text, std::string_view separator) {
  const auto position = text.rfind(separator);
  if (position == std::string_view::npos) return {};
  return std::exchange(text, text.substr(0, position)).substr(position + separator.size());
}

void drop_word(std::string_view& text) { text = trim(text.substr(std::min(text.find(' '), text.size()))); }

// `place` is FILE, FILE:LINE or FILE:LINE:COLUMN.
void set_place(Frame& frame, std::string_view place) {
  for (std::string_view file = place; const auto line = parse_in_range(cut_last(file, ":"), 0, INT_MAX); place = file)
    frame.line = *line;
  frame.file = place;
}

void add_frame(std::vector<Frame>& stack, std::string_view function, std::string_view place) {
  if (stack.size() == kMostFrames) return;
  stack.push_back({.function = std::string(function.empty() ? "??" : function.substr(0, kLongestFunction))});
  set_place(stack.back(), place);
}

}  // namespace

// "Thread 0x7F (idle): "MainThread"", then "    main (train.py:31)". The main thread is the first.
std::vector<Frame> parse_py_spy(std::string_view output) {
  std::vector<Frame> stack;
  for (const auto line : split(output, '\n')) {
    if (line.starts_with("Thread ") && !stack.empty()) break;
    const auto place = line.find(" (");
    if (line.starts_with("    ") && line.ends_with(')') && place != std::string_view::npos)
      add_frame(stack, trim(line.substr(0, place)), line.substr(place + 2, line.size() - place - 3));
  }
  return stack;
}

// "#1  0x00007f3a main - /bin/train", then perhaps "    train.c:31:3".
std::vector<Frame> parse_eu_stack(std::string_view output) {
  std::vector<Frame> stack;
  for (auto line : split(output, '\n')) {
    if (line.starts_with("    ") && !stack.empty()) set_place(stack.back(), trim(line));
    if (!line.starts_with('#')) continue;
    const auto module = cut_last(line, " - ");
    drop_word(line);
    drop_word(line);
    add_frame(stack, line, module);
  }
  return stack;
}

// "#1  main (...) at train.c:31", or "#0  pause () from /lib/libc.so.6".
std::vector<Frame> parse_gdb(std::string_view output) {
  std::vector<Frame> stack;
  for (auto line : split(output, '\n')) {
    if (!line.starts_with('#')) continue;
    drop_word(line);
    auto place = cut_last(line, ") at ");
    if (place.empty()) place = cut_last(line, ") from ");
    cut_last(line, " (");
    add_frame(stack, line, place);
  }
  return stack;
}

std::vector<StackTool> find_stack_tools(pid_t pid, bool is_python, const Environment& environment) {
  // The job's other variables could have a tool fetch symbols from a server, or load the wrong Python or libraries.
  const Environment plain{{"LC_ALL", "C"}};
  std::vector<StackTool> tools;
  const auto offer = [&](std::vector<std::string> arguments, auto parse, bool stops_process) {
    const auto path = find_executable(arguments[0], environment);
    if (!path) return;
    arguments[0] = *path;  // gdb finds its own files by it.
    tools.push_back({{*path, std::move(arguments), plain}, parse, stops_process});
  };
  const std::string target = format("--pid={}", pid);
  if (is_python) offer({"py-spy", "dump", "--nonblocking", "--full-filenames", target}, parse_py_spy, false);
  offer({"eu-stack", "-1", "--module", "--source", format("-n{}", kMostFrames), target}, parse_eu_stack, true);
  offer({"gdb", "--batch", "--nx", "-iex=set auto-load off", "-iex=set print address off",
         "-iex=set print frame-arguments none", target, format("-ex=backtrace {}", kMostFrames)},
        parse_gdb, true);
  return tools;
}

}  // namespace dlrun
