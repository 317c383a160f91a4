#include "agent/stack_round.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

constexpr int kToolsAtOnce = 8;
constexpr std::size_t kLongestOutput = 1 << 20;

std::string name_of_tool(const StackFinding& finding) { return name_of(finding.tools.front().command.path); }

// Under Yama only an ancestor may trace. The agent is one, but a tool that it starts is not.
std::string describe_refusal(const std::string& tool, std::string_view output) {
  const bool is_forbidden =
      output.find("not permitted") != std::string_view::npos || output.find("Permission") != std::string_view::npos;
  return is_forbidden ? format("{} may not attach (see kernel.yama.ptrace_scope)", tool)
                      : format("{} showed no stack", tool);
}

}  // namespace

StackRound::StackRound(Workers& workers, std::vector<RankView> views, Handler on_done)
    : workers_(workers), views_(std::move(views)), tasks_(views_.size()), on_done_(std::move(on_done)), limit_([this] {
        finish();
      }) {}

// A tracer that is killed as it attaches can leave its SIGSTOP behind.
StackRound::~StackRound() {
  for (const Task& task : tasks_) {
    if (task.stage != Task::Stage::kInTool || task.tool == 0) continue;
    kill(task.tool, SIGKILL);
    if (task.finding.tools.front().stops_process && !task.finding.was_stopped) kill(task.finding.pid, SIGCONT);
  }
}

void StackRound::start(const Environment& environment, Milliseconds limit) {
  limit_.start(limit);
  const auto shared = std::make_shared<const Environment>(environment);
  for (std::size_t index = 0; index < tasks_.size(); ++index) {
    try {
      run_in_background([weak = weak_from_this(), index, view = views_[index], shared] {
        return [weak, index, finding = search_stack(view, *shared)]() mutable {
          const auto round = weak.lock();
          if (!round) return;
          round->tasks_[index] = {Task::Stage::kQueued, std::move(finding)};
          round->advance();
        };
      });
    } catch (const std::system_error& error) {
      tasks_[index] = {Task::Stage::kDone, {.problem = error.what()}};  // A look is not worth the job.
    }
  }
  advance();
}

void StackRound::advance() {
  const auto count = [&](Task::Stage stage) {
    return std::count_if(tasks_.begin(), tasks_.end(), [&](const Task& task) { return task.stage == stage; });
  };
  for (Task& task : tasks_) {
    if (task.stage != Task::Stage::kQueued) continue;
    if (!task.finding.stack.empty() || task.finding.tools.empty()) {
      task.stage = Task::Stage::kDone;
    } else if (count(Task::Stage::kInTool) < kToolsAtOnce) {
      start_tool(task);
    }
  }
  if (count(Task::Stage::kDone) == std::ssize(tasks_)) finish();
}

void StackRound::start_tool(Task& task) {
  try {
    const Descriptor null = open_null();
    Pipe pipe = make_pipe();
    const Streams streams{null.get(), pipe.write_end.get(), pipe.write_end.get()};
    task.tool = workers_.start_helper(task.finding.tools.front().command, streams, [](int) {});
    task.pipe = Watch(std::move(pipe.read_end), [this, &task] { read_tool(task); });
    task.pipe.want({.read = true});
    task.stage = Task::Stage::kInTool;
  } catch (const std::system_error& error) {
    task = {Task::Stage::kDone, {.problem = error.what()}};
  }
}

void StackRound::read_tool(Task& task) {
  std::array<char, 4096> buffer{};
  const auto count = read_some(task.pipe.descriptor(), buffer.data(), buffer.size());
  if (task.output.size() < kLongestOutput) task.output.append(buffer.data(), count.value_or(0));
  if (count != 0) return;

  StackFinding finding = std::move(task.finding);
  finding.stack = finding.tools.front().parse(task.output);
  if (finding.stack.empty()) finding.problem += "; " + describe_refusal(name_of_tool(finding), task.output);
  finding.tools.erase(finding.tools.begin());
  task = {Task::Stage::kQueued, std::move(finding)};
  advance();
}

void StackRound::finish() {
  for (std::size_t index = 0; index < tasks_.size(); ++index) {
    const Task& task = tasks_[index];
    RankView& view = views_[index];
    view.stack = task.finding.stack;
    if (!view.stack.empty()) continue;
    view.stack_problem = task.finding.problem;
    if (!task.finding.tools.empty()) view.stack_problem += format("; {} took too long", name_of_tool(task.finding));
  }
  std::exchange(on_done_, {})(std::move(views_));
}

}  // namespace dlrun
