#include "controller/pool.hpp"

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

enum class Standing { kGood, kSuspect, kSilent };

Standing standing_of(const Pool::Agent& agent) {
  if (!agent.announced) return Standing::kSilent;
  return agent.late || agent.faults >= kTooManyFaults ? Standing::kSuspect : Standing::kGood;
}

}  // namespace

int Pool::add() {
  agents_.push_back({.announced = true, .direct = true});
  return size() - 1;
}

void Pool::begin_attempt() {
  for (auto& agent : agents_) {
    agent.cleared = agent.lost;
    agent.prepared = !agent.lost;
    agent.holds_ports = agent.owes_ports = false;
    agent.ready.reset();
  }
  uncleared_ = size() - lost_count();
}

void Pool::note_needed(int agent) { uncleared_ += std::exchange(agents_.at(agent).cleared, false) ? 1 : 0; }

void Pool::note_cleared(int agent) { uncleared_ -= std::exchange(agents_.at(agent).cleared, true) ? 0 : 1; }

void Pool::note_lost(int agent) {
  note_cleared(agent);
  agents_[agent].lost = true;
}

int Pool::lost_count() const {
  return static_cast<int>(std::count_if(agents_.begin(), agents_.end(), [](const Agent& agent) { return agent.lost; }));
}

int Pool::usable_count() const { return static_cast<int>(std::ranges::count_if(agents_, &Agent::is_usable)); }

Milliseconds Pool::fence() const {
  Milliseconds latest = 0;
  for (const auto& agent : agents_) latest = std::max(latest, agent.lost ? agent.fence : 0);
  return latest;
}

std::vector<int> Pool::line_up(int fewest, int most) const {
  std::vector<int> lineup;
  for (const Standing standing : {Standing::kGood, Standing::kSuspect, Standing::kSilent}) {
    const int wanted = standing == Standing::kGood ? most : fewest;
    for (int index = 0; index < size() && std::ssize(lineup) < wanted; ++index) {
      if (agents_[index].is_usable() && standing_of(agents_[index]) == standing) lineup.push_back(index);
    }
  }
  std::sort(lineup.begin(), lineup.end());
  return lineup;
}

std::vector<int> Pool::spares(const std::vector<int>& lineup) const {
  std::vector<int> spares;
  for (int index = 0; index < size(); ++index) {
    if (agents_[index].is_usable() && !std::ranges::binary_search(lineup, index)) spares.push_back(index);
  }
  std::ranges::stable_sort(spares, {},
                           [this](int index) { return std::pair(!agents_[index].ready, standing_of(agents_[index])); });
  return spares;
}

}  // namespace dlrun
