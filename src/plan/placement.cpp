#include "plan/placement.hpp"

#include <algorithm>
#include <numeric>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

// What one host has room for.
struct Capacity {
  std::optional<NodeGpus> gpus;
  std::optional<int> gpu_count;
  int natural = 1;                 // Its workers when no count is given.
  int limit = kMaxWorkersPerNode;  // The most that -n may put there.
  bool provisional = false;
};

bool contains(const std::vector<int>& sorted, int value) {
  return std::binary_search(sorted.begin(), sorted.end(), value);
}

bool is_filtered(const Host& host) { return !host.included_devices.empty() || !host.excluded_devices.empty(); }

// Which of the first `count` devices --include and --exclude leave.
std::vector<int> kept_positions(const Host& host, int count) {
  std::vector<int> kept;
  for (int position = 0; position < count; ++position) {
    const bool included = host.included_devices.empty() || contains(host.included_devices, position);
    if (included && !contains(host.excluded_devices, position)) kept.push_back(position);
  }
  return kept;
}

// Without listing them: a short host list can name a billion slots.
int count_kept(const Host& host, int count) {
  const auto& included = host.included_devices;
  const auto& excluded = host.excluded_devices;
  const auto is_kept = [&](int position) { return position < count && !contains(excluded, position); };
  if (!included.empty()) return static_cast<int>(std::count_if(included.begin(), included.end(), is_kept));
  return count - static_cast<int>(std::lower_bound(excluded.begin(), excluded.end(), count) - excluded.begin());
}

Result<> check_filter(const Host& host, const std::string& label, int gpu_count) {
  for (const auto* positions : {&host.included_devices, &host.excluded_devices}) {
    if (positions->empty() || positions->back() < gpu_count) continue;
    return Error{format("{} names device {} of {}, which has {}",
                        positions == &host.included_devices ? "--include" : "--exclude", positions->back(), label,
                        count_of(gpu_count, "GPU")),
                 "devices count from 0 among the GPUs that the node grants you"};
  }
  return Done{};
}

// The job's counts, with the node's own in place of the count per node.
Shape shape_on(const Host& host, Shape shape) {
  if (!host.workers && !host.counted) return shape;
  shape.gpus_per_node = host.one_gpu_each ? host.workers : std::nullopt;
  shape.workers_per_node = host.workers;
  shape.counted = host.workers ? std::nullopt : host.counted;
  return shape;
}

// Absent where the node's slots and GPUs decide, or where it has yet to tell its CPUs.
std::optional<int> exact_count(const Host& host, const Shape& shape, std::optional<int> gpu_count) {
  if (!shape.counted) return shape.per_node();
  return shape.counted != Counted::kCpus && gpu_count > 0 ? gpu_count : host.cpus;
}

Result<Capacity> measure(const Host& host, const std::string& label, const Shape& shape, const Grant& grant) {
  Capacity capacity;
  capacity.gpu_count = grant ? static_cast<int>(grant->size()) : host.gpu_count;
  if (grant)
    capacity.gpus = NodeGpus{.narrowed = is_filtered(host) && !grant->empty(),
                             .is_counted = shape.gpus_per_node || shape.gpus_per_worker};
  const auto usable = [&](int count) { return count_kept(host, count); };

  // As in DeepSpeed, a device named by --include counts even when it lies beyond the slots.
  std::optional<int> slots = host.slots ? std::optional(usable(*host.slots)) : std::nullopt;
  if (!host.included_devices.empty()) slots = usable(host.included_devices.back() + 1);

  if (const int granted = capacity.gpu_count.value_or(0); granted > 0) {
    if (auto valid = check_filter(host, label, granted); !valid) return valid.error();
    const auto kept = kept_positions(host, granted);
    for (const int position : kept) {
      if (grant) capacity.gpus->ids.push_back((*grant)[position]);
    }
    capacity.gpu_count = static_cast<int>(kept.size());
    capacity.natural =
        std::min(*capacity.gpu_count / shape.gpus_per_worker.value_or(1), slots.value_or(kMaxWorkersPerNode));
  } else {
    capacity.natural = slots.value_or(usable(host.tasks.value_or(1)));
  }
  if (capacity.natural == 0 && is_filtered(host) && !shape.gpus_per_worker) {
    return Error{format("--include and --exclude leave no device on {}", label), "exclude the whole host instead"};
  }
  capacity.limit = host.max_slots.value_or(slots && !shape.oversubscribe ? *slots : kMaxWorkersPerNode);
  capacity.natural = std::clamp(capacity.natural, 1, std::max(capacity.limit, 1));
  if (shape.counted == Counted::kGpus && capacity.gpu_count == 0) {
    return Error{format("--nproc-per-node gpu finds no GPU on {}", label),
                 "check its grant (--gres, CUDA_VISIBLE_DEVICES), or give a number"};
  }
  if (const auto exact = exact_count(host, shape, capacity.gpu_count)) capacity.natural = capacity.limit = *exact;
  const bool needs_cpus = shape.counted == Counted::kCpus || (shape.counted && capacity.gpu_count == 0);
  capacity.provisional = !shape.per_node() && (needs_cpus ? !host.cpus : !capacity.gpu_count);
  return capacity;
}

std::int64_t sum(const std::vector<int>& counts) {
  return std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
}

std::vector<int> fill_in_order(const std::vector<int>& room, int workers) {
  std::vector<int> counts;
  for (const int most : room) {
    counts.push_back(std::min(most, workers));
    workers -= counts.back();
  }
  return counts;
}

std::vector<int> spread_evenly(const std::vector<int>& room, int workers) {
  std::vector<int> counts(room.size());
  while (workers > 0) {
    for (std::size_t node = 0; node < room.size() && workers > 0; ++node) {
      if (counts[node] == room[node]) continue;
      ++counts[node];
      --workers;
    }
  }
  return counts;
}

Result<std::vector<int>> count_workers(const std::vector<Capacity>& capacities, const Shape& shape) {
  std::vector<int> natural;
  std::vector<int> limits;
  for (const auto& capacity : capacities) {
    natural.push_back(capacity.natural);
    limits.push_back(capacity.limit);
  }
  if (!shape.workers) return natural;
  const int workers = *shape.workers;
  if (workers <= sum(natural))
    return shape.nodes || shape.spread ? spread_evenly(natural, workers) : fill_in_order(natural, workers);
  if (workers <= sum(limits)) return spread_evenly(limits, workers);
  return Error{format("-n {} asks for more workers than the {} on {}", workers, count_of(sum(limits), "slot"),
                      count_of(std::ssize(limits), "node")),
               "lower -n, add hosts, or raise the count per node with --nproc-per-node"};
}

Result<> check_room(const Host& host, const std::string& label, const Capacity& capacity, const Shape& shape,
                    int workers) {
  if (host.max_slots && workers > *host.max_slots) {
    return Error{format("{}: {} has max_slots={}, but would get {}", printable(host.origin), label, *host.max_slots,
                        count_of(workers, "worker")),
                 "ask for fewer workers per node, or raise max_slots"};
  }
  const int needed = workers * shape.gpus_per_worker.value_or(0);
  if (!shape.pretend_gpus && capacity.gpu_count.value_or(needed) < needed) {
    return Error{
        format("{} has {} for this job, but --gpus-per-task {} needs {} for {}", label,
               count_of(*capacity.gpu_count, "GPU"), *shape.gpus_per_worker, needed, count_of(workers, "worker")),
        "ask for fewer, or check the node's grant (--gres, CUDA_VISIBLE_DEVICES)"};
  }
  if (!shape.gpus_per_node || shape.pretend_gpus || capacity.gpu_count.value_or(workers) >= workers) return Done{};
  return Error{format("{} has {} for this job, but -g asks for {}", label,
                      *capacity.gpu_count == 0 ? "no GPU" : count_of(*capacity.gpu_count, "GPU"), *shape.gpus_per_node),
               *capacity.gpu_count == 0
                   ? "check its grant (--gres, CUDA_VISIBLE_DEVICES); --nproc-per-node and --simulate need no GPU"
                   : "lower -g, check the node's grant (--gres, CUDA_VISIBLE_DEVICES), or share with --nproc-per-node"};
}

// Pretend nodes take turns on this machine's real GPUs, each seeing its own first. Where it has none, each node makes
// up its own.
void pretend(NodePlan& node, const Shape& shape, std::int64_t world_size) {
  if (!node.gpus) return;
  if (auto& ids = node.gpus->ids; !ids.empty()) {
    node.gpus->rehearsal = world_size > std::ssize(ids);
    node.gpus->narrowed |= node.workers < world_size;
    std::rotate(ids.begin(), ids.begin() + node.first_rank % std::ssize(ids), ids.end());
  } else if (const int count = shape.gpus_per_node.value_or(node.workers * shape.gpus_per_worker.value_or(0))) {
    for (int id = 0; id < count; ++id) node.gpus->ids.push_back(std::to_string(id));
    node.gpus->narrowed = true;
  }
}

// Each worker gets a block of neighbours. The blocks are interleaved, so that a worker's first GPU stays at the
// position of its local rank.
void deal_blocks(NodePlan& node, int size) {
  if (!node.gpus || std::ssize(node.gpus->ids) < std::int64_t{node.workers} * size) return;
  std::vector<std::string> dealt;
  for (int offset = 0; offset < size; ++offset) {
    for (int worker = 0; worker < node.workers; ++worker) dealt.push_back(node.gpus->ids[worker * size + offset]);
  }
  node.gpus->unused.assign(node.gpus->ids.begin() + std::ssize(dealt), node.gpus->ids.end());
  node.gpus->ids = std::move(dealt);
  node.gpus->narrowed = true;
}

}  // namespace

std::optional<int> Shape::implied_nodes() const {
  if (nodes || !workers || !per_node()) return nodes;
  return (*workers + *per_node() - 1) / *per_node();
}

void assign_gpus(NodePlan& node, std::vector<std::string> ids, const Shape& shape) {
  node.gpus.value().ids = std::move(ids);
  node.gpus->narrowed = true;
  if (shape.gpus_per_worker > 1) deal_blocks(node, *shape.gpus_per_worker);
}

std::string host_label(const Host& host, int index) { return host.name.empty() ? format("node {}", index) : host.name; }

Result<HostSet> select_hosts(HostSet offered, const Shape& shape) {
  const int available = static_cast<int>(offered.hosts.size());
  if (shape.nodes && shape.workers && *shape.workers < *shape.nodes) {
    return Error{format("-n {} cannot put a worker on each of -N {} nodes", *shape.workers, *shape.nodes),
                 "-n counts the workers of the whole job; -g and --nproc-per-node count those of one node"};
  }
  const int wanted = shape.implied_nodes().value_or(std::min(available, shape.workers.value_or(available)));
  if (wanted > available) {
    std::vector<std::string> names;
    for (const auto& host : offered.hosts) names.push_back(host.name);
    return Error{format("the job needs {}, but only {} {} offered (source: {}): {}", count_of(wanted, "node"),
                        available, available == 1 ? "is" : "are", offered.source, join_briefly(names)),
                 offered.source == "local"      ? "name hosts with --hostfile or -H, run under Slurm, or add --simulate"
                 : shape.nodes && shape.workers ? "-N counts nodes; for mpirun's workers per node, use -npernode"
                                                : "ask for fewer nodes or workers, or provide more hosts"};
  }
  offered.hosts.resize(wanted);
  return offered;
}

Result<Plan> make_plan(const std::vector<Host>& hosts, const Shape& shape, const std::vector<Grant>& grants) {
  const int host_count = static_cast<int>(hosts.size());
  std::vector<Capacity> capacities;
  for (int index = 0; index < host_count; ++index) {
    auto capacity =
        measure(hosts[index], host_label(hosts[index], index), shape_on(hosts[index], shape), grants[index]);
    if (!capacity) return capacity.error();
    capacities.push_back(std::move(*capacity));
  }
  const auto counts = count_workers(capacities, shape);
  if (!counts) return counts.error();
  if (sum(*counts) > kMaxRanks) {
    return Error{format("the job would have {} workers; the limit is {}", sum(*counts), kMaxRanks),
                 "check -N and the count per node"};
  }

  Plan plan;
  for (int index = 0; index < host_count; ++index) {
    const Host& host = hosts[index];
    const int workers = (*counts)[index];
    plan.provisional |= capacities[index].provisional;
    if (workers == 0) continue;
    if (auto fits = check_room(host, host_label(host, index), capacities[index], shape_on(host, shape), workers);
        !fits) {
      return fits.error();
    }
    plan.nodes.push_back({.agent = index,
                          .host = host.name,
                          .node_rank = static_cast<int>(plan.nodes.size()),
                          .first_rank = plan.world_size,
                          .workers = workers,
                          .gpus = std::move(capacities[index].gpus)});
    if (shape.pretend_gpus) pretend(plan.nodes.back(), shape, sum(*counts));
    if (shape.gpus_per_worker > 1) deal_blocks(plan.nodes.back(), *shape.gpus_per_worker);
    plan.world_size += workers;
  }
  for (const auto& [flag, rank] : shape.named_ranks) {
    if (rank < plan.world_size || plan.provisional) continue;
    return Error{format("{} names rank {}, but the job has {}", flag, rank, count_of(plan.world_size, "rank")),
                 "ranks count from 0"};
  }
  return plan;
}

}  // namespace dlrun
