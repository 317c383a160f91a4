#include "controller/lineup.hpp"

#include <algorithm>

namespace dlrun {
namespace {

Result<Plan> make_smaller_plan(const std::vector<Host>& hosts, const JobSettings& settings,
                               const std::vector<Grant>& grants) {
  Shape shape = settings.shape;
  // A rank that is only to be shown may be missed.
  std::erase_if(shape.named_ranks, [](const NamedRank& named) { return named.flag == "--show-ranks"; });
  if (!shape.workers) return make_plan(hosts, shape, grants);
  const auto count = std::ssize(hosts);
  const int workers = static_cast<int>(std::max(count, *shape.workers * count / settings.nodes));
  shape.workers = workers;
  auto plan = make_plan(hosts, shape, grants);
  if (plan) return plan;
  // The nodes that are left may be the smaller ones.
  shape.workers.reset();
  auto filled = make_plan(hosts, shape, grants);
  return filled && filled->world_size < workers ? filled : plan;
}

}  // namespace

Result<Plan> place_ranks(const JobSettings& settings, const std::map<int, Ready>& lineup) {
  std::vector<int> agents;
  std::vector<Host> hosts;
  std::vector<Grant> grants;
  for (const auto& [agent, ready] : lineup) {
    agents.push_back(agent);
    hosts.push_back(settings.hosts[agent]);
    hosts.back().cpus = ready.cpus;
    grants.emplace_back(ready.gpus);
  }
  auto plan = std::ssize(hosts) < settings.nodes ? make_smaller_plan(hosts, settings, grants)
                                                 : make_plan(hosts, settings.shape, grants);
  if (!plan) return plan;
  for (auto& node : plan->nodes) node.agent = agents[node.agent];
  return plan;
}

Result<> check_share(const JobSettings& settings, int agent, const Ready& ready) {
  Shape shape = settings.shape;
  shape.nodes = shape.workers = std::nullopt;
  shape.named_ranks.clear();
  Host host = settings.hosts[agent];
  host.cpus = ready.cpus;
  const auto plan = make_plan({std::move(host)}, shape, {ready.gpus});
  if (!plan) return plan.error();
  return Done{};
}

}  // namespace dlrun
