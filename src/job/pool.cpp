#include "job/pool.hpp"

#include <algorithm>

namespace dlrun {
namespace {

constexpr int kTooManyFaults = 2;

}  // namespace

int Pool::add() {
  agents_.push_back({.announced = true, .direct = true});
  return size() - 1;
}

void Pool::begin_attempt() {
  for (auto& agent : agents_) agent.cleared = agent.lost;
  uncleared_ = size() - lost_count();
}

void Pool::note_cleared(int agent) { uncleared_ -= std::exchange(agents_.at(agent).cleared, true) ? 0 : 1; }

void Pool::note_lost(int agent) {
  note_cleared(agent);
  agents_[agent].lost = true;
}

int Pool::lost_count() const {
  return static_cast<int>(std::count_if(agents_.begin(), agents_.end(), [](const Agent& agent) { return agent.lost; }));
}

Milliseconds Pool::fence() const {
  Milliseconds latest = 0;
  for (const auto& agent : agents_) latest = std::max(latest, agent.lost ? agent.fence : 0);
  return latest;
}

std::vector<int> Pool::line_up(int fewest, int most) const {
  std::vector<int> lineup;
  for (const bool is_suspect : {false, true}) {
    for (int index = 0; index < size() && std::ssize(lineup) < (is_suspect ? fewest : most); ++index) {
      const Agent& agent = agents_[index];
      if (!agent.lost && !agent.unfit && (agent.faults >= kTooManyFaults) == is_suspect) lineup.push_back(index);
    }
  }
  std::sort(lineup.begin(), lineup.end());
  return lineup;
}

}  // namespace dlrun
