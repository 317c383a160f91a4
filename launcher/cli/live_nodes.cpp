#include "cli/live_nodes.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "queue/tools.hpp"
#include "slurm/srun_command.hpp"
#include "sources/host_list.hpp"

namespace dlrun {
namespace {

using Names = std::set<std::string, std::less<>>;

// Under --no-kill, Slurm takes a failed node out of the job, but not out of its variables. Empty if it does not tell.
Names nodes_of_job(const Environment& environment, Milliseconds limit) {
  const auto query =
      slurm_tool({"squeue", "--noheader", "--format=%N", "--jobs=" + lookup(environment, "SLURM_JOB_ID").value_or("")},
                 environment);
  if (!query) return {};
  Names names;
  const std::string output = run_tools({*query}, limit).front().output;
  for (const auto list : split_words(output)) {
    if (const auto expanded = expand_host_list(list)) names.insert(expanded->begin(), expanded->end());
  }
  return names;
}

Names nodes_that_answer(const std::vector<Host>& hosts, const Environment& environment, Milliseconds limit) {
  const Names allocated = nodes_of_job(environment, limit);
  std::map<int, std::vector<Host>> components;
  for (const auto& host : hosts) {
    if (allocated.empty() || allocated.contains(host.name)) components[host.component].push_back(host);
  }
  std::vector<Command> steps;
  for (auto& [component, members] : components) {
    auto step = srun_command({.hosts = std::move(members),
                              .job_name = "dlrun-ping",
                              .agent_command = {"/bin/sh", "-c", R"(echo "$SLURMD_NODENAME")"}},
                             environment);
    if (step) steps.push_back(std::move(*step));
  }
  Names names;
  for (const auto& result : run_tools(steps, limit)) {
    for (const auto word : split_words(result.output)) names.emplace(word);
  }
  return names;
}

}  // namespace

void keep_live_nodes(std::vector<Host>& hosts, int fewest, const Timeouts& timeouts, const Environment& environment,
                     std::vector<Note>& notes) {
  if (std::ssize(hosts) <= fewest || !lookup(environment, "SLURM_JOB_ID")) return;
  const Names alive = nodes_that_answer(hosts, environment, std::min(timeouts.node, timeouts.start / 2));
  std::vector<std::string> dead;
  for (const auto& host : hosts) {
    if (!alive.contains(host.name)) dead.push_back(host.name);
  }
  if (dead.empty() || std::ssize(hosts) - std::ssize(dead) < fewest) return;
  std::erase_if(hosts, [&](const Host& host) { return !alive.contains(host.name); });
  notes.push_back({Verbosity::kQuiet, format("Slurm cannot start a task on {}; the job goes on without {}",
                                             join_briefly(dead), dead.size() == 1 ? "it" : "them")});
}

}  // namespace dlrun
