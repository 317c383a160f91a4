// Tells the head how this node's ranks fare: their states, last words and stacks. docs/stacks.md has the methods.

#include "diagnosis/stacks.hpp"
#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>
#include "base/format.hpp"
#include "base/text.hpp"
#include "features/stacks/stack_search.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "workers/feature.hpp"
#include "workers/workers.hpp"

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

// Takes the stacks of one node's ranks within a time limit. Each rank has a thread, since reading one can block for
// ever; tools run as helpers, a few at a time.
class StackRound {
 public:
  // Is called once, from the loop, and must let go of the round.
  using Handler = std::function<void(std::vector<RankView>)>;

  StackRound(Workers& workers, std::vector<RankView> views, Handler on_done);
  ~StackRound();
  StackRound(const StackRound&) = delete;
  StackRound& operator=(const StackRound&) = delete;

  void start(const Environment& environment, bool may_use_tools, Milliseconds limit);

 private:
  struct Task {
    enum class Stage : std::uint8_t { kReading, kQueued, kInTool, kDone };

    Stage stage = Stage::kReading;
    StackFinding finding{.problem = "its memory could not be read in time, as on a stalled file system"};
    pid_t tool = 0;
    Watch pipe;
    std::string output;
  };

  void advance();
  void start_tool(Task& task);
  void read_tool(Task& task);
  void finish();

  Workers& workers_;
  std::vector<RankView> views_;
  std::vector<Task> tasks_;  // One for each view.
  Handler on_done_;
  Timer limit_;
  BackgroundTasks background_;
};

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

void StackRound::start(const Environment& environment, bool may_use_tools, Milliseconds limit) {
  limit_.start(limit);
  const auto shared = std::make_shared<const Environment>(environment);
  for (std::size_t index = 0; index < tasks_.size(); ++index) {
    try {
      background_.run([view = views_[index], shared] { return search_stack(view, *shared); },
                      [this, index, may_use_tools](StackFinding finding) {
                        if (!may_use_tools) finding.tools.clear();
                        tasks_[index] = {Task::Stage::kQueued, std::move(finding)};
                        advance();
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

// The kernel shows this wait as an ordinary sleep, though not even SIGKILL need end it.
bool waits_for_fuse(pid_t pid) { return read_process_file(pid, "wchan").starts_with("request_wait_answer"); }

// A tracer that the rank itself has started, such as strace, runs unattended. It counts only while it has halted the
// process and does nothing itself, as a debugger at its prompt.
bool is_debugged(pid_t pid, const ProcessStatus& status) {
  if (status.tracer == 0) return false;
  if (getsid(status.tracer) != getsid(pid)) return true;
  return status.state == 't' && read_process_status(status.tracer).value_or(ProcessStatus()).state == 'S';
}

RankState state_of(pid_t pid, const ProcessStatus& status) {
  if (is_debugged(pid, status)) return RankState::kDebugged;
  if (status.state == 'T') return RankState::kStopped;
  if (status.state == 'D' || waits_for_fuse(pid)) return RankState::kUninterruptible;
  return status.state == 'R' ? RankState::kRunning : RankState::kSleeping;
}

void add_processes(RankView& view) {
  for (const pid_t pid : list_family(view.pid)) {
    const auto status = read_process_status(pid);
    if (!status) continue;
    view.state = std::max(view.state, state_of(pid, *status));
    view.cpu += status->cpu;
    view.resident_bytes += status->resident_bytes;
  }
}

class Stacks : public Feature {
 public:
  explicit Stacks(NodeContext& context) : context_(context) {}

  void inspect(const Inspect& request, const std::shared_ptr<Inspected>& answer) override {
    std::vector<RankView> views;
    for (const auto& [pid, rank] : context_.workers.ranks_by_process()) {
      if (request.concerns(rank))
        views.push_back(first_view(context_.workers.program_of(pid), rank, request.counts_output));
    }
    for (auto& view : views) {
      for (const auto& feature : context_.features) feature->describe(view);
      if (!request.with_activity) view.activity = {};
    }
    const auto read_processes = [views, suspended = context_.workers.is_suspended(),
                                 time = request.profile_time]() mutable {
      if (time > 0) add_profiles(views, time);
      for (auto& view : views) {
        add_processes(view);
        if (suspended) view.state = RankState::kSleeping;
      }
      return views;
    };
    background_.run(read_processes, [this, answer, request, end = monotonic_now() + request.limit](auto found) {
      answer->ranks = std::move(found);
      if (request.depth == Inspect::Depth::kStacks)
        add_stacks(answer, request.may_use_tools, std::max<Milliseconds>(end - monotonic_now(), 0));
    });
  }

 private:
  // After the states have been read, since a tool would pass for the user's debugger.
  void add_stacks(const std::shared_ptr<Inspected>& answer, bool may_use_tools, Milliseconds limit) {
    const auto on_done = [this, answer](std::vector<RankView> views) {
      for (RankView& view : views) {
        // What an exit handler prints is no sign that the script has survived its exception.
        const bool left_script = !view.stack.empty() && !is_in_script(view.stack);
        if (left_script) view.symptom = context_.last_words(view.rank, true);
      }
      answer->ranks = std::move(views);
      rounds_.erase(answer.get());
    };
    rounds_.try_emplace(answer.get(), context_.workers, answer->ranks, on_done)
        .first->second.start(context_.command.environment, may_use_tools, limit);
  }

  // While the user has the job suspended, nobody is to blame for its silence.
  RankView first_view(pid_t pid, int rank, bool counts_output) const {
    const Milliseconds now = monotonic_now();
    const Workers& workers = context_.workers;
    const WorkerOutput::Activity activity = context_.output.activity(rank);
    const Milliseconds last_progress =
        std::max({workers.last_suspension(), counts_output ? activity.last_output : 0, context_.last_call(rank)});
    const bool is_at_prompt = activity.is_at_debugger_prompt || context_.debugging_of(rank) == Debugging::kAtPrompt;
    return {.rank = rank,
            .pid = pid,
            .state = is_at_prompt ? RankState::kDebugged : RankState::kSleeping,
            .since_output = now - activity.last_output,
            .since_progress = workers.is_suspended() || activity.is_held_back ? 0 : now - last_progress,
            .symptom = context_.last_words(rank, false)};
  }

  NodeContext& context_;
  std::map<const Inspected*, StackRound> rounds_;
  BackgroundTasks background_;
};

}  // namespace

std::unique_ptr<Feature> make_stacks(NodeContext& context) { return std::make_unique<Stacks>(context); }

}  // namespace dlrun
