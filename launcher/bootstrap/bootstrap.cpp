#include "bootstrap/bootstrap.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>

#include "bootstrap/remote_command.hpp"
#include "bootstrap/ssh.hpp"
#include "os/interfaces.hpp"
#include "slurm/srun_command.hpp"

namespace dlrun {
namespace {

// One step for each component of the job, as Slurm requires.
Result<std::vector<Bootstrap>> plan_steps(const std::vector<Host>& hosts, const Shape& shape,
                                          const TransportOptions& options, const std::string& job_name,
                                          const Environment& environment) {
  std::map<int, std::vector<int>> components;
  for (int agent = 0; agent < std::ssize(hosts); ++agent) components[hosts[agent].component].push_back(agent);

  std::vector<Bootstrap> bootstraps;
  for (auto& [component, agents] : components) {
    Bootstrap bootstrap{Via::kSrun, std::move(agents), {.link_on_stdio = false}, {}, options.allocate};
    SrunRequest request{.allocate = options.allocate,
                        .gpus_per_node = shape.gpus_per_node,
                        .workers_per_node = shape.per_node(),
                        .job_name = job_name,
                        .user_arguments = options.slurm_arguments,
                        .agent_command = agent_command(options.remote_dlrun, bootstrap.mode)};
    for (const int agent : bootstrap.agents) request.hosts.push_back(hosts[agent]);
    if (!shape.per_node() && shape.workers) {
      request.workers_per_node = (*shape.workers - 1) / static_cast<int>(hosts.size()) + 1;
    }
    auto command = srun_command(request, environment);
    if (!command) return command.error();
    bootstrap.command = std::move(*command);
    bootstraps.push_back(std::move(bootstrap));
  }
  return bootstraps;
}

// Two hosts stand for all, as asking ssh about each would cost a third of a login.
Gate gate_of(const std::vector<Host>& hosts, const std::vector<Via>& ways, const TransportOptions& options,
             const Environment& environment) {
  std::vector<const Host*> remote;
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    if (ways[index] == Via::kSsh) remote.push_back(&hosts[index]);
  }
  if (std::ssize(remote) <= kMostLoginsAtOneSshd) return Gate::kOwn;
  return find_gate(options.ssh_command, *remote[remote.size() / 2], *remote.back(), environment);
}

// Absent if the branch needs no ssh relay.
std::optional<LogIn> plan_errand(Branch branch, const JobSettings& settings, const std::vector<Via>& ways,
                                 const TransportOptions& options) {
  if (ways[branch.head] != Via::kSsh || branch.end - branch.head == 1) return std::nullopt;
  std::array<char, PATH_MAX> directory{};
  if (getcwd(directory.data(), directory.size()) == nullptr) return std::nullopt;
  const AgentMode mode{.link_on_stdio = false, .endures = settings.timeouts.rejoin > 0};
  LogIn errand{options.ssh_command, directory.data(), agent_command(options.remote_dlrun, mode), {}, settings.timeouts};
  const OwnNames own_names;
  for (int agent = branch.head + 1; agent < branch.end; ++agent) {
    // A port of localhost, such as a tunnel's, would be something else on another node.
    const Host& host = settings.hosts[agent];
    if (ways[agent] == Via::kSsh && !own_names.includes(host.name))
      errand.logins.push_back({agent, host.name, host.user, host.port});
  }
  if (errand.logins.empty()) return std::nullopt;
  return errand;
}

}  // namespace

std::string name_of(Via via) { return std::array{"local", "ssh", "srun", "join"}.at(static_cast<std::size_t>(via)); }

std::vector<Via> choose_ways(const std::vector<Host>& hosts, Via via) {
  std::vector<Via> ways(hosts.size(), via);
  if (via != Via::kSsh) return ways;
  const OwnNames own_names;
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    // Another login or port may well lead into a container on this machine.
    const Host& host = hosts[index];
    if (host.user.empty() && !host.port && own_names.includes(host.name)) ways[index] = Via::kLocal;
  }
  return ways;
}

bool is_one_machine(const std::vector<Via>& ways) {
  return std::all_of(ways.begin(), ways.end(), [](Via way) { return way == Via::kLocal; });
}

Result<std::vector<Bootstrap>> plan_bootstraps(const JobSettings& settings, const std::vector<Via>& ways,
                                               const TransportOptions& options, const std::string& job_name,
                                               const Environment& environment) {
  const auto& hosts = settings.hosts;
  if (options.via == Via::kSrun) return plan_steps(hosts, settings.shape, options, job_name, environment);

  const bool one_machine = is_one_machine(ways);
  const Gate gate = gate_of(hosts, ways, options, environment);
  std::vector<Bootstrap> bootstraps;
  for (const auto& branch : first_branches({0, static_cast<int>(hosts.size())}, settings.nodes, options.fan_out)) {
    auto errand = gate == Gate::kOneSshd ? std::nullopt : plan_errand(branch, settings, ways, options);
    for (int agent = branch.head; agent < branch.end; ++agent) {
      AgentMode mode{.link_on_stdio = agent == branch.head, .forked = ways[agent] == Via::kLocal};
      if (one_machine) mode.listen = mode.link_on_stdio ? std::nullopt : std::optional(Reach::kLoopback);
      mode.endures = errand && !mode.link_on_stdio && !mode.forked && settings.timeouts.rejoin > 0;
      bootstraps.push_back({ways[agent], {agent}, mode});
    }
    if (errand)
      bootstraps.push_back(
          {.via = Via::kSsh, .agents = {branch.head}, .mode = {.ssh_relay = true}, .errand = std::move(errand)});
  }
  for (auto& bootstrap : bootstraps) {
    if (bootstrap.mode.forked) continue;
    const Host& host = hosts[bootstrap.agents[0]];
    auto command =
        ssh_command(options.ssh_command, host, agent_command(options.remote_dlrun, bootstrap.mode), environment);
    if (!command) return command.error();
    bootstrap.command = std::move(*command);
    bootstrap.login_check = login_check(options.ssh_command, host);
    bootstrap.shares_gate = gate != Gate::kOwn;
  }
  return bootstraps;
}

}  // namespace dlrun
