#include "agent/stack_search.hpp"

#include <algorithm>
#include <tuple>

#include "agent/python_stack.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/processes.hpp"

namespace dlrun {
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
  if (view.state == RankState::kUninterruptible || status.state == 'D' || status.is_traced) {
    // A tracer's SIGSTOP would wait for such a sleep to end, and strike when the tracer has gone.
    std::erase_if(finding.tools, [](const StackTool& tool) { return tool.stops_process; });
    finding.problem += status.is_traced ? ", and a debugger is attached" : ", and it is in uninterruptible sleep";
  } else if (finding.tools.empty()) {
    finding.problem += format(", and PATH has no {}eu-stack or gdb", worker.is_python ? "py-spy, " : "");
  }
  return finding;
}

}  // namespace dlrun
