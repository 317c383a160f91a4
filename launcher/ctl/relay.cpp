#include "ctl/relay.hpp"

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "slurm/queue.hpp"

namespace dlrun::ctl {
namespace {

// Each answer is a line that begins with this, as a site's task prolog may print too.
constexpr std::string_view kAnswerMark = "dlrun-ctl-answer";
constexpr Milliseconds kTimeToSearch = 20 * kSecond;
constexpr Milliseconds kTimeToRelay = 40 * kSecond;

// The step takes nothing from the job, so it starts at once beside the job's own.
Result<Command> relay_command(const Route& route, const std::string& job, const Fields& request) {
  const auto parts = split(route.slurm_job, '+');
  std::vector<std::string> words{"srun",
                                 format("--jobid={}", parts[0]),
                                 format("--nodes={}", route.nodes),
                                 format("--ntasks={}", route.nodes),
                                 "--ntasks-per-node=1",
                                 "--overlap",
                                 "--mem=0",
                                 "--gres=none",
                                 "--cpu-bind=none",
                                 "--mpi=none",
                                 "--export=ALL",
                                 "--chdir=/",
                                 "--input=none",
                                 "--quiet",
                                 "--job-name=dlrun-ctl"};
  if (parts.size() > 1) words.push_back(format("--het-group={}", parts[1]));
  if (!route.host.empty()) words.push_back("--nodelist=" + route.host);
  words.insert(words.end(), {"--", own_executable(), std::string(kRelayFlag), job});
  words.insert(words.end(), request.begin(), request.end());
  return slurm_tool(std::move(words), current_environment());
}

// A step that a stopping job takes with it has done its work if it has answered.
Relayed read_relayed(const ToolResult& result) {
  Relayed relayed{.problem = result.problem};
  for (const auto line : split(result.output, '\n')) {
    const auto words = split_words(line);
    if (words.size() != 4 || words[0] != kAnswerMark) continue;
    if (auto fields = decode_fields(from_hex(words[3]).value_or("")); fields && !fields->empty())
      relayed.answers.emplace_back(words[1], Answer{std::string(words[2]), std::move(*fields)});
  }
  return relayed;
}

}  // namespace

std::vector<Relayed> ask_through_slurm(const std::vector<Route>& routes, const std::string& job,
                                       const Fields& request) {
  std::vector<Command> commands;
  for (const auto& route : routes) {
    auto command = relay_command(route, job, request);
    if (!command) return std::vector<Relayed>(routes.size(), {.problem = command.error().message});
    commands.push_back(std::move(*command));
  }
  std::vector<Relayed> all;
  for (const auto& result : run_tools(commands, job.empty() ? kTimeToSearch : kTimeToRelay))
    all.push_back(read_relayed(result));
  return all;
}

std::string as_relayed(const std::vector<Answer>& answers) {
  const std::string node = lookup(current_environment(), "SLURMD_NODENAME").value_or(own_host_name());
  std::string text;
  for (const auto& answer : answers)
    text += format("{} {} {} {}\n", kAnswerMark, node, answer.job, to_hex(encode_fields(answer.fields)));
  return text;
}

}  // namespace dlrun::ctl
