#include "workers/setup_child.hpp"

#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/preparation.hpp"
#include "machine/python_environment.hpp"
#include "machine/setup_shell.hpp"
#include "os/event_loop.hpp"
#include "os/processes.hpp"
#include "os/signals.hpp"
#include "workers/child_messages.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kFirstNews = 500;
constexpr Milliseconds kNewsInterval = 2 * kSecond;
constexpr std::size_t kKeptOutput = 16384;
constexpr std::size_t kShownLines = 20;
constexpr std::size_t kLongestLine = 400;

std::string path_of(const Descriptor& file) { return format("/proc/{}/fd/{}", getpid(), file.get()); }

// As a terminal would have left them, without the blank ones.
std::vector<std::string> last_lines(std::string_view output, std::size_t count) {
  std::vector<std::string> lines;
  for (std::string_view line : split(output, '\n')) {
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (!line.empty()) lines.push_back(printable(line.substr(line.rfind('\r') + 1, kLongestLine)));
  }
  lines.erase(lines.begin(), lines.end() - static_cast<std::ptrdiff_t>(std::min(count, lines.size())));
  return lines;
}

constexpr const char* kConvertLineEnds = R"(a script has Windows line ends; remove them with sed -i 's/\r$//' FILE)";

std::string hint_for(const std::string& command, const std::string& output) {
  const auto says = [&](const char* text) { return (command + "\n" + output).find(text) != std::string::npos; };
  if (says("\r: ") || says("\\r'")) return kConvertLineEnds;
  if (says("source activate ")) return "write 'conda activate NAME'";
  if (says("/activate: Permission denied")) return "put 'source' before it";
  if (output.empty() && (command.starts_with("source ") || command.starts_with(". ")))
    return "a sourced file has the status of its last line; if that may fail, add '|| true'";
  if (says("activate") || says("module ")) return "every node must have that environment or module";
  return "it runs in the working directory and cannot read input; add '|| true' to a command that may fail";
}

// The shell goes on after a failure in a function or before &&, and the user does not see its output.
std::string warn_of_errors(const std::string& host, const std::string& output) {
  constexpr std::array kSigns{": No such file or directory",  ": command not found", "Could not find conda environment",
                              "Not a conda environment",      "Cannot activate",     "module(s) are unknown",
                              "Unable to locate a modulefile"};
  for (const auto& line : last_lines(output, kKeptOutput)) {
    if (std::ranges::any_of(kSigns, [&](const char* sign) { return line.find(sign) != std::string::npos; }))
      return format("--setup has gone on after an error on {}, so the environment may be wrong:\n  {}", host, line);
  }
  return {};
}

// Activating the environment whose Python was the first already is a choice too.
std::optional<std::string> chosen_python(const Command& before, const Environment& after) {
  const std::string folder = find_python_folder(after, before.directory);
  const auto is_active = [&](const char* name) { return lookup(after, name).value_or("") + "/bin" == folder; };
  const bool is_chosen = folder != find_python_folder(before.environment, before.directory) ||
                         is_active("VIRTUAL_ENV") || is_active("CONDA_PREFIX");
  return is_chosen ? std::optional(folder) : std::nullopt;
}

class SetupRun {
 public:
  SetupRun(const Descriptor& agent, SetupTask task, Command start)
      : agent_(agent), task_(std::move(task)), start_(std::move(start)) {
    const Descriptor null = open_null();
    Pipe pipe = make_pipe();
    const SetupChannels channels{format("/proc/{}/exe {}", getpid(), kShellStateFlag), path_of(state_),
                                 path_of(position_)};
    shell_ =
        spawn(setup_command(task_.job, start_, channels), {null.get(), pipe.write_end.get(), pipe.write_end.get()});
    pipe_ = Watch(std::move(pipe.read_end), [this] { read_output(); });
    pipe_.want({.read = true});
    signals_.want({.read = true});
    timer_.start(kFirstNews);
  }

 private:
  void send(const SetupNews& news) const { write_all(agent_.get(), encode_child_message(news)); }

  // Also a daemon's, which would otherwise block. Returns whether there was any.
  bool read_output() {
    std::array<char, 65536> buffer{};
    const auto count = pipe_ ? read_some(pipe_.descriptor(), buffer.data(), buffer.size()) : std::nullopt;
    if (count == 0) pipe_ = {};
    output_.append(buffer.data(), count.value_or(0));
    output_.erase(0, output_.size() - std::min(output_.size(), kKeptOutput));
    return count > 0;
  }

  void on_signal() {
    read_signal(signals_.descriptor());
    const bool any_child = reap_children([this](pid_t pid, int status) {
      if (pid != shell_.pid) return;
      shell_.pid = 0;
      timer_.stop();
      read_output();
      send(conclude(status));
    });
    if (!any_child) stop_event_loop();
  }

  void tell_progress() {
    const SetupPosition position = read_setup_position(task_.job, read_whole_file(position_));
    Provisioning progress{"--setup " + quote(position.text), join(last_lines(output_, 1), "")};
    if (progress.task != told_.task || progress.last_line != told_.last_line) send(told_ = std::move(progress));
    timer_.start(kNewsInterval);
  }

  SetupNews conclude(int status) const {
    if (const auto failure = read_spawn_failure(shell_.failure))
      return Error{format("--setup cannot start a shell on {}: {}", task_.host, error_text(failure->error_number))};
    const SetupPosition position = read_setup_position(task_.job, read_whole_file(position_));
    const auto failed = [&](const std::string& how, std::string hint) {
      std::string message = format("--setup failed on {}: {} {}", task_.host, quote(position.text), how);
      for (const auto& line : last_lines(output_, kShownLines)) message += "\n  " + line;
      return Error{std::move(message), std::move(hint)};
    };
    if (status != 0) return failed(describe_wait_status(status), hint_for(position.text, output_));
    if (!position.is_last) return failed("ended the shell before the next --setup", "leave out exit and exec");
    auto state = packing::from_bytes<ShellState>(read_whole_file(state_));
    if (!state) {
      return failed("ended the shell before its variables could be read",
                    "leave out exec; to put a program before the workers, use --wrap");
    }
    state->variables = variables_after_setup(task_.job, start_.environment, std::move(state->variables));
    for (const auto& [name, value] : state->variables) {
      if (value.ends_with('\r') && lookup(start_.environment, name) != value)
        return failed(format("has set {} to a value that ends with a carriage return", printable(name)),
                      kConvertLineEnds);
    }
    return SetupDone{*state, chosen_python(start_, state->variables), warn_of_errors(task_.host, output_)};
  }

  const Descriptor& agent_;
  const SetupTask task_;
  const Command start_;
  const Descriptor state_ = make_memory_file();
  const Descriptor position_ = make_memory_file();
  Child shell_{};
  std::string output_;
  Provisioning told_;
  Watch pipe_;
  Watch signals_{open_signal_source(), [this] { on_signal(); }};
  Timer timer_{[this] { tell_progress(); }};
};

}  // namespace

int run_setup_child() {
  block_signals();
  become_subreaper();
  const Descriptor agent = duplicate(STDIN_FILENO);
  auto task = await_child_message<SetupTask>(agent);
  if (!task) return kExitOwnFailure;
  auto start = base_command(task->job, task->host);
  if (!start) return write_all(agent.get(), encode_child_message(SetupNews(start.error())));
  SetupRun run(agent, std::move(*task), std::move(*start));
  run_event_loop();
  return 0;
}

int print_shell_state() {
  const ShellState state{current_environment(), inherited_limits(), static_cast<int>(umask(0))};
  return write_all(STDOUT_FILENO, packing::to_bytes(state));
}

}  // namespace dlrun
