#include "controller/node_selection.hpp"

#include <algorithm>
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

Result<Selection> select_with_spares(HostSet offered, const Shape& shape, const Recovery& recovery) {
  const int available = static_cast<int>(offered.hosts.size()) - recovery.spares;
  const auto wanted = shape.implied_nodes();
  const int fewest = recovery.min_nodes.value_or(wanted.value_or(1));
  if (available < fewest && (recovery.spares > 0 || recovery.min_nodes)) {
    return Error{format("the job needs {}{}, but is offered {} (source: {})", count_of(fewest, "node"),
                        recovery.spares > 0 ? " and " + count_of(recovery.spares, "spare") : "", offered.hosts.size(),
                        offered.source),
                 "ask for fewer, or provide more hosts"};
  }
  if (recovery.min_nodes && wanted > available) return Selection{std::move(offered), *wanted};

  HostSet working = offered;
  working.hosts.resize(available);
  const auto selected = select_hosts(std::move(working), shape);
  if (!selected) return selected.error();
  const int nodes = static_cast<int>(selected->hosts.size());
  offered.hosts.resize(nodes + recovery.spares);
  return Selection{std::move(offered), nodes};
}

namespace {

constexpr int kTooManyFaults = 2;

enum class Health { kGood, kSuspect, kSilent };

Health health_of(const AgentTable::Agent& agent) {
  if (!agent.announced) return Health::kSilent;
  return agent.late || agent.has_bad_gpu || agent.faults >= kTooManyFaults ? Health::kSuspect : Health::kGood;
}

}  // namespace

AgentTable::AgentTable(std::vector<Agent> agents)
    : agents_(std::move(agents)), uncleared_(static_cast<int>(std::ranges::count(agents_, false, &Agent::cleared))) {}

int AgentTable::add() {
  agents_.push_back({.announced = true, .direct = true});
  return size() - 1;
}

void AgentTable::begin_attempt() {
  for (auto& agent : agents_) {
    agent.cleared = agent.lost;
    agent.prepared = !agent.lost;
    agent.holds_ports = agent.owes_ports = false;
    agent.ready.reset();
  }
  uncleared_ = size() - lost_count();
}

void AgentTable::note_needed(int agent) { uncleared_ += std::exchange(agents_.at(agent).cleared, false) ? 1 : 0; }

void AgentTable::note_cleared(int agent) { uncleared_ -= std::exchange(agents_.at(agent).cleared, true) ? 0 : 1; }

void AgentTable::note_lost(int agent) {
  note_cleared(agent);
  agents_[agent].lost = true;
}

int AgentTable::lost_count() const {
  return static_cast<int>(std::count_if(agents_.begin(), agents_.end(), [](const Agent& agent) { return agent.lost; }));
}

int AgentTable::usable_count() const { return static_cast<int>(std::ranges::count_if(agents_, &Agent::is_usable)); }

Milliseconds AgentTable::fence() const {
  Milliseconds latest = 0;
  for (const auto& agent : agents_) latest = std::max(latest, agent.lost ? agent.fence : 0);
  return latest;
}

std::vector<int> AgentTable::choose_participants(int fewest, int most) const {
  std::vector<int> participants;
  for (const Health health : {Health::kGood, Health::kSuspect, Health::kSilent}) {
    const int wanted = health == Health::kGood ? most : fewest;
    for (int index = 0; index < size() && std::ssize(participants) < wanted; ++index) {
      if (agents_[index].is_usable() && health_of(agents_[index]) == health) participants.push_back(index);
    }
  }
  std::sort(participants.begin(), participants.end());
  return participants;
}

bool AgentTable::is_replaced_after_fault(int agent, int fewest, int most) const {
  AgentTable later = *this;
  return (later[agent].faults++ > 0 || later[agent].has_bad_gpu) &&
         !std::ranges::binary_search(later.choose_participants(fewest, most), agent);
}

std::vector<int> AgentTable::spares(const std::vector<int>& participants) const {
  std::vector<int> spares;
  for (int index = 0; index < size(); ++index) {
    if (agents_[index].is_usable() && !std::ranges::binary_search(participants, index)) spares.push_back(index);
  }
  std::ranges::stable_sort(spares, {},
                           [this](int index) { return std::pair(!agents_[index].ready, health_of(agents_[index])); });
  return spares;
}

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

Result<Plan> place_ranks(const JobSettings& settings, const std::map<int, Ready>& participants) {
  std::vector<int> agents;
  std::vector<Host> hosts;
  std::vector<Grant> grants;
  for (const auto& [agent, ready] : participants) {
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
