#include "queue/jobs.hpp"

#include <array>
#include <climits>

#include "base/text.hpp"
#include "queue/tools.hpp"
#include "sources/host_list.hpp"

namespace dlrun {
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
