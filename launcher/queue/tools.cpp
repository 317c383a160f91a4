#include "queue/tools.hpp"

#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descendants.hpp"
#include "os/paths.hpp"
#include "slurm/srun_environment.hpp"

namespace dlrun {
namespace {

struct ToolStream {
  Descriptor source;  // Closed at its end.
  std::string text;
};

void read_streams(std::vector<ToolStream>& streams, Milliseconds deadline) {
  const auto is_open = [](const ToolStream& stream) { return static_cast<bool>(stream.source); };
  std::array<char, 16384> buffer{};
  std::vector<pollfd> watched(streams.size());
  for (Milliseconds left = deadline - monotonic_now(); left > 0 && std::any_of(streams.begin(), streams.end(), is_open);
       left = deadline - monotonic_now()) {
    for (std::size_t index = 0; index < streams.size(); ++index)
      watched[index] = {streams[index].source.get(), POLLIN, 0};
    poll(watched.data(), watched.size(), static_cast<int>(left));
    for (std::size_t index = 0; index < streams.size(); ++index) {
      if (watched[index].revents == 0) continue;
      const std::size_t count = read_some(watched[index].fd, buffer.data(), buffer.size()).value_or(0);
      streams[index].text.append(buffer.data(), count);
      if (count == 0) streams[index].source.close();
    }
  }
}

}  // namespace

Result<Command> slurm_tool(std::vector<std::string> arguments, const Environment& environment) {
  const auto path = find_executable(arguments.at(0), environment);
  if (!path) return Error{arguments[0] + " is not on PATH", "load Slurm's module"};
  Command command{*path, std::move(arguments), srun_environment(environment, false)};
  std::erase_if(command.environment, [](const auto& variable) {
    return variable.first.starts_with("SQUEUE_") || variable.first.starts_with("SCONTROL_") ||
           variable.first.starts_with("SLURM_JOB_");
  });
  return command;
}

std::vector<ToolResult> run_tools(const std::vector<Command>& commands, Milliseconds limit) {
  const Descriptor null = open_null();
  std::vector<pid_t> children;
  std::vector<ToolStream> streams;
  for (const auto& command : commands) {
    Pipe output = make_pipe();
    Pipe errors = make_pipe();
    children.push_back(spawn(command, {null.get(), output.write_end.get(), errors.write_end.get()}).pid);
    streams.push_back({std::move(output.read_end)});
    streams.push_back({std::move(errors.read_end)});
  }
  read_streams(streams, monotonic_now() + limit);

  std::vector<ToolResult> results;
  for (std::size_t index = 0; index < commands.size(); ++index) {
    const ToolStream& errors = streams[2 * index + 1];
    const std::string& name = commands[index].arguments[0];
    const bool is_late = streams[2 * index].source || errors.source;
    if (is_late) kill(children[index], SIGKILL);  // Not its group: srun has a child that gives the step back.
    int status = 0;
    waitpid(children[index], &status, 0);
    ToolResult& result = results.emplace_back(ToolResult{std::move(streams[2 * index].text)});
    if (is_late) {
      result.problem = format("{} did not end within {}", name, describe_duration(limit));
    } else if (status != 0) {
      std::vector<std::string> lines{format("{} {}", name, describe_wait_status(status))};
      for (const auto line : split(errors.text, '\n')) {
        if (!trim(line).empty()) lines.push_back(printable(line));
      }
      result.problem = join(lines, "\n  ");
    }
  }
  return results;
}

}  // namespace dlrun
