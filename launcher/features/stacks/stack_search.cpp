#include "features/stacks/stack_search.hpp"

#include <unistd.h>
#include <algorithm>
#include <climits>
#include <random>
#include <tuple>
#include "base/format.hpp"
#include "base/text.hpp"
#include "features/stacks/python_stack.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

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

namespace {

constexpr int kMostWrappers = 4;

struct Candidate {
  pid_t pid = 0;
  bool is_python = false;
  bool is_program = false;  // And no shell.
  std::int64_t resident_bytes = 0;

  auto merit() const { return std::tuple(is_python, is_program, resident_bytes); }
};

// The largest Python that no other Python has started, which leaves out data loaders; or else the largest program.
Candidate find_worker(pid_t head) {
  Candidate best{head};
  std::vector<pid_t> family{head};
  for (std::size_t index = 0; index < family.size(); ++index) {
    const pid_t pid = family[index];
    const auto python = runs_python(pid);
    const std::string name = process_name(pid);
    const auto resident = read_process_status(pid).value_or(ProcessStatus()).resident_bytes;
    const bool is_shell = name == "sh" || name == "bash" || name == "dash" || name == "zsh" || name.ends_with(".sh");
    const Candidate candidate{pid, python && *python, !is_shell && resident > 0, resident};
    if (candidate.merit() > best.merit()) best = candidate;
    if (candidate.is_python) continue;
    for (const pid_t child : list_children_of(pid)) family.push_back(child);
  }
  return best;
}

// A wrapper may itself be Python, as `conda run` is. The child that it waits for is its youngest.
void add_awaited_pythons(pid_t pid, std::vector<Frame>& stack) {
  const auto awaits_child = [](const std::vector<Frame>& frames) {
    return std::any_of(frames.begin(), frames.end(),
                       [](auto& frame) { return frame.file.ends_with("/subprocess.py"); });
  };
  bool awaits = awaits_child(stack);
  for (int count = 0; awaits && count < kMostWrappers; ++count) {
    const auto children = list_children_of(pid);
    if (children.empty()) return;
    pid = find_worker(children.back()).pid;
    const auto inner = read_python_stack(pid);
    if (!inner) return;
    stack.insert(stack.begin(), inner->begin(), inner->end());
    awaits = awaits_child(*inner);
  }
}

}  // namespace

StackFinding search_stack(const RankView& view, const Environment& environment) {
  const Candidate worker = find_worker(view.pid);
  const auto status = read_process_status(worker.pid).value_or(ProcessStatus{'Z'});
  if (status.state == 'Z') return {.problem = "it is exiting"};
  if (const auto readable = runs_python(worker.pid); !readable) return {.problem = readable.error().message};
  StackFinding finding{.problem = "it is not Python", .pid = worker.pid};
  if (worker.is_python) {
    auto stack = read_python_stack(worker.pid);
    if (stack) {
      add_awaited_pythons(worker.pid, *stack);
      return {std::move(*stack)};
    }
    finding.problem = stack.error().message;
  }

  finding.tools = find_stack_tools(worker.pid, worker.is_python, environment);
  finding.was_stopped = status.state == 'T';
  if (view.state == RankState::kUninterruptible || status.state == 'D' || status.tracer != 0) {
    // A tracer's SIGSTOP would wait for such a sleep to end, and strike when the tracer has gone.
    std::erase_if(finding.tools, [](const StackTool& tool) { return tool.stops_process; });
    finding.problem += status.tracer != 0 ? ", and a debugger is attached" : ", and it is in uninterruptible sleep";
  } else if (finding.tools.empty()) {
    finding.problem += format(", and PATH has no {}eu-stack or gdb", worker.is_python ? "py-spy, " : "");
  }
  return finding;
}

void add_profiles(std::vector<RankView>& views, Milliseconds time) {
  constexpr int kSamples = 400;
  std::vector<pid_t> workers;
  for (const RankView& view : views) workers.push_back(find_worker(view.pid).pid);
  std::minstd_rand jitter;  // Even intervals could keep in step with the training.
  for (const Milliseconds end = monotonic_now() + time; !views.empty() && monotonic_now() < end;) {
    for (std::size_t index = 0; index < views.size(); ++index) {
      auto stack = read_python_stack(workers[index]);
      if (!stack) continue;
      auto& profile = views[index].profile;
      const auto known = std::ranges::find(profile, *stack, &StackSamples::stack);
      ++(known == profile.end() ? profile.emplace_back(StackSamples{std::move(*stack)}) : *known).count;
    }
    usleep(static_cast<useconds_t>(jitter() % (2000 * time / kSamples + 1)));
  }
}

}  // namespace dlrun
