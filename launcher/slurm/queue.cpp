#include "slurm/queue.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <algorithm>
#include <array>
#include <climits>
#include "base/format.hpp"
#include "base/text.hpp"
#include "hosts/host_list.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "slurm/srun_command.hpp"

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

namespace {

constexpr Milliseconds kTimeForSqueue = 15 * kSecond;

// "[[DAYS-]HOURS:]MINUTES:SECONDS".
std::optional<Milliseconds> parse_slurm_time(std::string_view text) {
  constexpr std::array kUnits{kSecond, kMinute, kHour, 24 * kHour};
  Milliseconds total = 0;
  for (const Milliseconds unit : kUnits) {
    const auto separator = text.find_last_of(":-");
    const auto count = parse_in_range(text.substr(separator + 1), 0, INT_MAX);
    if (!count) break;
    total += *count * unit;
    if (separator == std::string_view::npos) return total;
    text = text.substr(0, separator);
  }
  return std::nullopt;
}

}  // namespace

Result<Command> queue_query(const std::string& selection, const Environment& environment) {
  const std::string columns =
      "JobID:|,JobArrayID:|,State:|,BatchFlag:|,Requeue:|,TimeLimit:|,TimeLeft:|,NumNodes:|,BatchHost:|,AllocNodes:|,"
      "AllocSID:|,NodeList:|";
  return slurm_tool({"squeue", "--noheader", "--all", "--Format=" + columns, selection}, environment);
}

std::vector<QueuedJob> parse_queue(std::string_view text) {
  enum Column {
    kNumber,
    kLabel,
    kState,
    kBatch,
    kRequeue,
    kLimit,
    kLeft,
    kNodes,
    kHost,
    kSubmitHost,
    kSession,
    kList,
    kEnd
  };
  std::vector<QueuedJob> jobs;
  for (const auto line : split(text, '\n')) {
    const auto fields = split(line, '|');
    if (fields.size() != kEnd + 1 || !parse_natural(trim(fields[kNumber]))) continue;
    const auto field = [&](Column column) { return printable(trim(fields[column])); };
    const auto number = [&](Column column) { return parse_in_range(field(column), 0, INT_MAX).value_or(0); };
    const auto limit = parse_slurm_time(field(kLimit));
    // A job that is past its limit has "INVALID" left.
    const auto left = limit ? std::optional(parse_slurm_time(field(kLeft)).value_or(0)) : std::nullopt;
    // An interactive job's "batch host" is where it was typed.
    const auto hosts = expand_host_list(field(kList));
    const std::string first_host = number(kBatch) == 0 && hosts && !hosts->empty() ? hosts->front() : field(kHost);
    jobs.push_back({field(kNumber), field(kLabel), field(kState), number(kBatch) != 0, number(kRequeue) != 0, limit,
                    left, number(kNodes), first_host, field(kSubmitHost), number(kSession)});
  }
  return jobs;
}

Result<std::vector<QueuedJob>> ask_queue(const std::string& selection, const Environment& environment) {
  const auto query = queue_query(selection, environment);
  if (!query) return query.error();
  const ToolResult result = run_tools({*query}, kTimeForSqueue).at(0);
  if (!result.problem.empty()) return Error{result.problem};
  return parse_queue(result.output);
}

}  // namespace dlrun
