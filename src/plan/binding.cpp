#include "plan/binding.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>
#include "base/format.hpp"
#include "base/text.hpp"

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

namespace {

using Places = std::vector<Locality>;  // Of each rank's GPU.

Places places_of(const Machine& machine, const NodePlan& node) {
  Places places(node.workers);
  for (int rank = 0; rank < node.workers; ++rank) {
    if (const Gpu* gpu = machine.find_gpu(node.gpu_of(rank).value_or(""))) places[rank] = gpu->locality;
  }
  return places;
}

// Ranks without a GPU of known place take the NUMA nodes in blocks.
void spread_over_numa_nodes(const Machine& machine, Places& places) {
  std::map<int, std::vector<int>> cpus_of_node;
  for (const auto& core : machine.cores) {
    auto& cpus = cpus_of_node[core.numa_node];
    cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
  }
  for (std::size_t rank = 0; rank < places.size(); ++rank) {
    if (!places[rank].cpus.empty()) continue;
    auto& [numa_node, cpus] =
        *std::next(cpus_of_node.begin(), static_cast<int>(rank * cpus_of_node.size() / places.size()));
    std::sort(cpus.begin(), cpus.end());
    places[rank] = {cpus, numa_node};
  }
}

void widen_to_sockets(const Machine& machine, Places& places) {
  for (auto& place : places) {
    std::set<int> packages;
    for (const auto& core : machine.cores) {
      if (std::binary_search(place.cpus.begin(), place.cpus.end(), core.cpus[0])) packages.insert(core.package);
    }
    for (const auto& core : machine.cores) {
      if (packages.contains(core.package)) place.cpus.insert(place.cpus.end(), core.cpus.begin(), core.cpus.end());
    }
    std::sort(place.cpus.begin(), place.cpus.end());
    place.cpus.erase(std::unique(place.cpus.begin(), place.cpus.end()), place.cpus.end());
  }
}

// The GPU's own node if the rank runs there; else the one that has most of its cores, if one has.
int choose_memory_node(const Machine& machine, const CoreList& cores, int gpu_node) {
  std::map<int, std::size_t> counts;
  for (const int core : cores) ++counts[machine.cores[core].numa_node];
  if (counts.contains(gpu_node)) return gpu_node;
  const auto majority =
      std::find_if(counts.begin(), counts.end(), [&](const auto& entry) { return 2 * entry.second > cores.size(); });
  return majority == counts.end() ? -1 : majority->first;
}

// The GPUs that a rank drives. A node's only rank may well drive all that it sees, unless -g has counted them.
std::vector<std::string> gpus_driven_by(int rank, const NodePlan& node, const NodeBinding& binding) {
  if (!binding.ranks[rank].gpus.empty()) return binding.ranks[rank].gpus;
  const auto own = node.gpu_of(rank);
  if (!own) return {};
  return node.workers == 1 && !node.gpus->is_counted && !binding.one_gpu ? node.gpus->ids : std::vector{*own};
}

std::optional<CoreShares> share_by_gpus(const Machine& machine, const NodePlan& node, const NodeBinding& binding,
                                        std::optional<int> wanted) {
  std::vector<std::vector<int>> slots(node.workers);
  for (int rank = 0; rank < node.workers; ++rank) {
    for (const auto& id : gpus_driven_by(rank, node, binding)) {
      const Gpu* gpu = machine.find_gpu(id);
      const auto slot = gpu == nullptr ? std::nullopt : machine.slot_of(*gpu);
      if (slot) slots[rank].push_back(*slot);
    }
    if (slots[rank].empty()) return std::nullopt;
  }
  auto shares = cores_of_gpus(machine, slots);
  if (!shares) return shares;
  int cpus = 0;
  for (const int core : shares->of_rank[0]) cpus += static_cast<int>(machine.cores[core].cpus.size());
  return cpus < wanted.value_or(0) ? std::nullopt : shares;
}

void bind_cpus(const Machine& machine, const NodePlan& node, CpuBind mode, std::optional<int> wanted,
               std::vector<std::string>& notes, NodeBinding& binding) {
  Places places = places_of(machine, node);
  auto& ranks = binding.ranks;
  if (machine.cores.empty()) {
    notes.emplace_back("the ranks are not bound to cores, as hwloc is missing or cannot read the machine");
    return;
  }
  if (mode == CpuBind::kGpu && machine.cores.size() < places.size()) {
    notes.push_back(format("{} share {}, so they are not bound; ask for at least one core for each",
                           count_of(std::ssize(places), "rank"), count_of(std::ssize(machine.cores), "core")));
    return;
  }
  if (mode != CpuBind::kGpu) spread_over_numa_nodes(machine, places);
  if (mode == CpuBind::kSocket) widen_to_sockets(machine, places);
  const auto by_gpus = mode == CpuBind::kGpu ? share_by_gpus(machine, node, binding, wanted) : std::nullopt;
  const CoreShares shares = by_gpus                 ? *by_gpus
                            : mode == CpuBind::kGpu ? divide_cores(machine, places)
                                                    : pool_cores(machine, places);
  if (shares.some_are_far) {
    notes.emplace_back("too few of the granted cores are near the GPUs, so some ranks also run on distant ones");
  }
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    auto& cpus = ranks[rank].cpus;
    for (const int core : shares.of_rank[rank])
      cpus.insert(cpus.end(), machine.cores[core].cpus.begin(), machine.cores[core].cpus.end());
    if (mode == CpuBind::kGpu && wanted && *wanted < std::ssize(cpus)) cpus.resize(*wanted);
    std::sort(cpus.begin(), cpus.end());
    ranks[rank].numa_node = choose_memory_node(machine, shares.of_rank[rank], places[rank].numa_node);
  }
  if (wanted && std::ssize(ranks[0].cpus) < *wanted) {
    notes.push_back(
        format("--cpus-per-task asks for {}, but each rank's equal share of the granted cores near its GPU is {}; "
               "--cpu-bind none gives it all",
               *wanted, count_of(std::ssize(ranks[0].cpus), "CPU")));
  }
}

// Of equally close NICs, the one that has the fewest ranks so far.
void choose_nics(const Machine& machine, const Places& places, std::vector<RankBinding>& ranks) {
  std::map<std::string, int> users;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const auto& path = places[rank].ancestors;
    if (path.empty() || machine.nics.empty()) continue;
    const auto merit = [&](const Nic& nic) {
      const auto& other = nic.locality.ancestors;
      return std::pair(std::mismatch(path.begin(), path.end(), other.begin(), other.end()).first - path.begin(),
                       -users[nic.name]);
    };
    ranks[rank].nic =
        std::max_element(machine.nics.begin(), machine.nics.end(), [&](const Nic& left, const Nic& right) {
          return merit(left) < merit(right);
        })->name;
    ++users[ranks[rank].nic];
  }
}

}  // namespace

NodeBinding bind_node(const Machine& machine, const NodePlan& node, const BindOptions& options) {
  NodeBinding binding{std::vector<RankBinding>(node.workers), options.one_gpu, machine.notes};
  const auto ids = node.gpus ? node.gpus->ids : std::vector<std::string>();
  const bool has_mig = std::any_of(ids.begin(), ids.end(), [](const auto& id) { return id.starts_with("MIG-"); });
  if (has_mig && ids.size() > 1 && !std::exchange(binding.one_gpu, true)) {
    binding.notes.emplace_back(
        "a process can use one MIG instance only, so each rank sees just its own; "
        "scripts that call set_device(LOCAL_RANK) need --virtual-local-rank");
  }

  // make_plan has interleaved the ranks' blocks.
  if (options.gpus_per_worker > 1 && std::ssize(ids) == std::int64_t{node.workers} * options.gpus_per_worker) {
    for (std::size_t index = 0; index < ids.size(); ++index)
      binding.ranks[index % node.workers].gpus.push_back(ids[index]);
  }

  const Places places = places_of(machine, node);
  choose_nics(machine, places, binding.ranks);
  for (int rank = 0; rank < node.workers; ++rank) binding.ranks[rank].numa_node = places[rank].numa_node;
  const CpuBind mode = options.cpus.value_or(ids.empty() ? CpuBind::kNone : CpuBind::kGpu);
  const bool has_real_gpus = !machine.gpus.empty() && !machine.gpus[0].bus.empty();
  const bool matters = options.cpus || has_real_gpus;
  if (!ids.empty() && node.workers > std::ssize(ids) && !node.gpus->rehearsal) {
    (has_real_gpus ? binding.notes : binding.details)
        .push_back(format("{} share {}, which NCCL refuses; --simulate can rehearse such a job",
                          count_of(node.workers, "rank"), count_of(std::ssize(ids), "GPU")));
  }
  if (mode != CpuBind::kNone)
    bind_cpus(machine, node, mode, options.cpus_per_worker, matters ? binding.notes : binding.details, binding);
  return binding;
}

std::string describe_ranges(const std::vector<int>& numbers) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    ranges.push_back(last == first ? std::to_string(numbers[first]) : format("{}-{}", numbers[first], numbers[last]));
  }
  return join(ranges, ",");
}

}  // namespace dlrun
