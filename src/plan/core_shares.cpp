#include "plan/core_shares.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace dlrun {
namespace {

// Ranks that are near the same cores.
struct Neighbourhood {
  CoreList cores;
  std::vector<int> ranks;
};

// Those with the least choice come first. A place that is not known is near every core.
std::vector<Neighbourhood> find_neighbourhoods(const Machine& machine, const std::vector<Locality>& places) {
  std::map<std::vector<int>, std::vector<int>> ranks_by_cpus;
  for (int rank = 0; rank < std::ssize(places); ++rank) ranks_by_cpus[places[rank].cpus].push_back(rank);
  std::vector<Neighbourhood> neighbourhoods;
  for (auto& [cpus, ranks] : ranks_by_cpus) {
    CoreList near;
    for (int core = 0; core < std::ssize(machine.cores); ++core) {
      if (cpus.empty() || std::binary_search(cpus.begin(), cpus.end(), machine.cores[core].cpus[0]))
        near.push_back(core);
    }
    neighbourhoods.push_back({std::move(near), std::move(ranks)});
  }
  std::stable_sort(neighbourhoods.begin(), neighbourhoods.end(),
                   [](const auto& left, const auto& right) { return left.cores.size() < right.cores.size(); });
  return neighbourhoods;
}

std::size_t share_of(const Machine& machine, std::size_t ranks) {
  return std::max<std::size_t>(machine.cores.size() / std::max(ranks, machine.pool.size()), 1);
}

// Gives each rank up to `size` near cores, as a block. Where they are scarce, neighbours get equally few.
std::vector<CoreList> take_near(const std::vector<Neighbourhood>& neighbourhoods, std::size_t ranks, std::size_t size,
                                std::vector<bool>& taken) {
  std::vector<CoreList> of_rank(ranks);
  for (const auto& neighbourhood : neighbourhoods) {
    CoreList free = neighbourhood.cores;
    std::erase_if(free, [&](int core) { return taken[core]; });
    std::size_t next = 0;
    std::size_t waiting = neighbourhood.ranks.size();
    for (const int rank : neighbourhood.ranks) {
      for (std::size_t count = std::min(size, (free.size() - next) / waiting--); count > 0; --count) {
        of_rank[rank].push_back(free[next]);
        taken[free[next++]] = true;
      }
    }
  }
  return of_rank;
}

void top_up(const Machine& machine, std::size_t size, std::vector<bool>& taken, CoreList& cores) {
  const int package = cores.empty() ? -1 : machine.cores[cores[0]].package;
  for (const bool same_package_only : {true, false}) {
    for (int core = 0; core < std::ssize(machine.cores) && cores.size() < size; ++core) {
      if (taken[core] || (same_package_only && machine.cores[core].package != package)) continue;
      cores.push_back(core);
      taken[core] = true;
    }
  }
}

// For more places than cores.
std::vector<CoreList> take_turns(const Machine& machine, const std::vector<Locality>& places) {
  std::vector<CoreList> of_place(places.size());
  for (const auto& [near, members] : find_neighbourhoods(machine, places)) {
    for (std::size_t turn = 0; turn < members.size() && !near.empty(); ++turn)
      of_place[members[turn]] = {near[turn % near.size()]};
  }
  return of_place;
}

}  // namespace

std::optional<CoreShares> cores_of_gpus(const Machine& machine, const std::vector<std::vector<int>>& slots) {
  std::vector<Locality> places;
  for (const Gpu& gpu : machine.pool) places.push_back(gpu.locality);
  const auto of_slot =
      machine.cores.size() < places.size() ? take_turns(machine, places) : divide_cores(machine, places).of_rank;
  std::map<std::vector<int>, std::vector<int>> ranks_on;
  for (int rank = 0; rank < std::ssize(slots); ++rank) ranks_on[slots[rank]].push_back(rank);

  CoreShares shares{std::vector<CoreList>(slots.size())};
  std::vector<bool> taken(machine.cores.size());
  for (const auto& [own_slots, ranks] : ranks_on) {
    CoreList cores;
    for (const int slot : own_slots) {
      const auto& near = places[slot].cpus;
      for (const int core : of_slot[slot]) {
        if (!taken[core]) cores.push_back(core);
        taken[core] = true;
        shares.some_are_far |= !near.empty() && !std::ranges::binary_search(near, machine.cores[core].cpus[0]);
      }
    }
    const auto size = std::ssize(cores) / std::ssize(ranks);
    if (size == 0) return std::nullopt;
    for (int turn = 0; turn < std::ssize(ranks); ++turn)
      shares.of_rank[ranks[turn]].assign(cores.begin() + turn * size, cores.begin() + (turn + 1) * size);
  }
  return shares;
}

CoreShares divide_cores(const Machine& machine, const std::vector<Locality>& places) {
  const auto neighbourhoods = find_neighbourhoods(machine, places);
  const std::size_t least = share_of(machine, places.size());
  for (std::size_t size = machine.cores.size() / places.size();; --size) {
    std::vector<bool> taken(machine.cores.size());
    CoreShares shares{take_near(neighbourhoods, places.size(), size, taken)};
    shares.some_are_far = std::any_of(shares.of_rank.begin(), shares.of_rank.end(),
                                      [&](const CoreList& cores) { return cores.size() < size; });
    if (shares.some_are_far && size > least) continue;
    for (auto& cores : shares.of_rank) top_up(machine, size, taken, cores);
    return shares;
  }
}

CoreShares pool_cores(const Machine& machine, const std::vector<Locality>& places) {
  CoreList all(machine.cores.size());
  std::iota(all.begin(), all.end(), 0);
  CoreShares shares{std::vector<CoreList>(places.size())};
  for (const auto& [near, ranks] : find_neighbourhoods(machine, places)) {
    const bool enough = !near.empty() && near.size() >= ranks.size() * share_of(machine, places.size());
    shares.some_are_far |= !enough;
    for (const int rank : ranks) shares.of_rank[rank] = enough ? near : all;
  }
  return shares;
}

}  // namespace dlrun
