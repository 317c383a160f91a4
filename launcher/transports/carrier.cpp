#include "transports/carrier.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "os/interfaces.hpp"
#include "slurm/srun_command.hpp"
#include "transports/remote_command.hpp"
#include "transports/ssh.hpp"

namespace dlrun {
namespace {

// One step for each component of the job, as Slurm requires.
Result<std::vector<Carrier>> plan_steps(const std::vector<Host>& hosts, const Shape& shape,
                                        const TransportOptions& options, const std::string& job_name,
                                        const Environment& environment) {
  std::map<int, std::vector<int>> components;
  for (int agent = 0; agent < std::ssize(hosts); ++agent) components[hosts[agent].component].push_back(agent);

  std::vector<Carrier> carriers;
  for (auto& [component, agents] : components) {
    Carrier carrier{Via::kSrun, std::move(agents), {.link_on_stdio = false}, {}, options.allocate};
    SrunRequest request{.allocate = options.allocate,
                        .gpus_per_node = shape.gpus_per_node,
                        .workers_per_node = shape.per_node(),
                        .job_name = job_name,
                        .user_arguments = options.slurm_arguments,
                        .agent_command = agent_command(options.remote_dlrun, carrier.mode)};
    for (const int agent : carrier.agents) request.hosts.push_back(hosts[agent]);
    if (!shape.per_node() && shape.workers) {
      request.workers_per_node = (*shape.workers - 1) / static_cast<int>(hosts.size()) + 1;
    }
    auto command = srun_command(request, environment);
    if (!command) return command.error();
    carrier.command = std::move(*command);
    carriers.push_back(std::move(carrier));
  }
  return carriers;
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

Result<std::vector<Carrier>> plan_carriers(const std::vector<Host>& hosts, const std::vector<Via>& ways,
                                           const Shape& shape, const TransportOptions& options,
                                           const std::string& job_name, const Environment& environment) {
  if (options.via == Via::kSrun) return plan_steps(hosts, shape, options, job_name, environment);

  const bool one_machine = is_one_machine(ways);
  std::vector<Carrier> carriers;
  for (const auto& branch : divide_into_branches(0, static_cast<int>(hosts.size()), options.fan_out)) {
    for (int agent = branch.head; agent < branch.end; ++agent) {
      AgentMode mode{.link_on_stdio = agent == branch.head, .forked = ways[agent] == Via::kLocal};
      if (one_machine) mode.listen = mode.link_on_stdio ? std::nullopt : std::optional(Reach::kLoopback);
      carriers.push_back({ways[agent], {agent}, mode});
      if (mode.forked) continue;
      auto command =
          ssh_command(options.ssh_command, hosts[agent], agent_command(options.remote_dlrun, mode), environment);
      if (!command) return command.error();
      carriers.back().command = std::move(*command);
      carriers.back().login_check = login_check(options.ssh_command, hosts[agent]);
    }
  }
  return carriers;
}

}  // namespace dlrun
