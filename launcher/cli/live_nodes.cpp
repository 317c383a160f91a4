#include "cli/live_nodes.hpp"

#include <unistd.h>
#include <algorithm>
#include <map>
#include <set>
#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "hosts/host_list.hpp"
#include "net/secret.hpp"
#include "os/sockets.hpp"
#include "slurm/queue.hpp"
#include "slurm/srun_command.hpp"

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

namespace {

constexpr std::size_t kMostNodes = 128;  // Each takes a descriptor.

}  // namespace

// The prefix is followed by NODE/GPUS/NONCE.
NodeLoads::NodeLoads(const Environment& environment)
    : prefix_(format("dlrun-load/{}/{}/", geteuid(),
                     short_digest(lookup(environment, "DLRUN_SHARE_GROUP").value_or("") + " " +
                                  lookup(environment, "SLURM_JOB_ID").value_or("")))),
      lock_(lock_abstract_address(prefix_ + "lock")) {
  for (const auto& address : list_abstract_addresses(prefix_)) {
    const auto fields = split(std::string_view(address).substr(prefix_.size()), '/');
    if (fields.size() == 3 && call_own_user(address))
      loads_[std::string(fields[0])] += parse_in_range(fields[1], 0, kMaxWorkersPerNode).value_or(0);
  }
}

void NodeLoads::prefer_free(std::vector<Host>& hosts, const Shape& shape) const {
  if (loads_.empty()) return;
  const int workers = shape.per_node().value_or(shape.workers.value_or(kMaxWorkersPerNode));
  std::ranges::stable_sort(hosts, {}, [&](const Host& host) {
    const auto found = loads_.find(short_digest(host.name));
    const int load = found == loads_.end() ? 0 : found->second;
    const std::int64_t gpus = host.gpu_count.value_or(0);
    return load + std::min(gpus, std::int64_t{workers} * shape.gpus_per_worker.value_or(1)) <= gpus ? 0 : load;
  });
}

void NodeLoads::add(const std::vector<Host>& hosts, const Shape& shape) const {
  static std::vector<Descriptor> held;
  const auto plan = make_plan(hosts, shape, std::vector<Grant>(hosts.size()));
  if (!plan || plan->nodes.size() > kMostNodes) return;
  for (const NodePlan& node : plan->nodes) {
    const int gpus =
        std::min(node.workers * shape.gpus_per_worker.value_or(1), hosts[node.agent].gpu_count.value_or(0));
    if (gpus == 0) continue;
    held.push_back(
        listen_on_abstract_address(format("{}{}/{}/{:x}", prefix_, short_digest(node.host), gpus, random_id())));
  }
}

}  // namespace dlrun
