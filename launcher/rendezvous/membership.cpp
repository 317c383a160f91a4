#include "rendezvous/membership.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "controller/node_selection.hpp"
#include "plan/binding.hpp"

namespace dlrun {
namespace {

bool are_one_node(const JoinRequest& left, const JoinRequest& right) {
  return left.task && right.task && left.host == right.host && left.node_rank == right.node_rank &&
         left.task->index != right.task->index;
}

// Absent when a device cgroup keeps the tasks from each other's GPUs: each then calls its own "0".
std::optional<Share> pool(const std::vector<JoinRequest>& tasks) {
  Share pooled{.mask_variable = tasks[0].share.mask_variable};
  std::map<std::string, std::string> bus_of;
  std::set<int> cpus;
  for (const auto& task : tasks) {
    const Share& share = task.share;
    cpus.insert(share.cpus.begin(), share.cpus.end());
    for (std::size_t index = 0; index < std::min(share.gpus.size(), share.buses.size()); ++index) {
      const auto [known, is_new] = bus_of.try_emplace(share.gpus[index], share.buses[index]);
      if (known->second != share.buses[index]) return std::nullopt;
      if (is_new) pooled.gpus.push_back(share.gpus[index]);
    }
  }
  pooled.cpus.assign(cpus.begin(), cpus.end());
  return pooled;
}

Membership::JoinedNode node_of(const JoinRequest& member, int tasks) {
  return {member.id, {.name = member.host, .origin = member.host, .tasks = tasks}};
}

void take_count(Host& host, const JoinRequest& member, int shares = 1) {
  if (member.workers) host.workers = *member.workers / shares;
  host.counted = member.counted;
  host.one_gpu_each = member.one_gpu_each;
}

// Tasks that cannot pool their shares each stand for a node, and divide the real node's workers among them.
Result<> add_apart(const std::vector<JoinRequest>& tasks, std::vector<Membership::JoinedNode>& nodes) {
  const auto workers = tasks[0].workers;
  const int count = static_cast<int>(tasks.size());
  if (workers && *workers % count != 0) {
    return Error{format("{} cannot be divided among the {} tasks on {}, which are confined to their own GPUs",
                        count_of(*workers, "worker"), count, tasks[0].host),
                 "start one task on each node, with all its GPUs"};
  }
  for (const auto& task : tasks) {
    nodes.push_back(node_of(task, 1));
    take_count(nodes.back().host, tasks[0], count);
  }
  return Done{};
}

}  // namespace

Membership::Membership(const RendezvousOptions& rendezvous)
    : rendezvous_(rendezvous), groups_{{rendezvous.self}}, member_count_(1) {}

Result<> Membership::check_terms(const JoinRequest& newcomer) const {
  const JoinRequest& leader = rendezvous_.self;
  for (const auto& [flag, value] : leader.terms) {
    if (const auto other = lookup(newcomer.terms, flag).value_or(""); other != value) {
      return Error{format("the nodes disagree about {}: {} on {}, but {} on {}", flag, value, leader.host,
                          printable(other), newcomer.host),
                   "give every node the same"};
    }
  }
  return Done{};
}

Result<> Membership::add(const JoinRequest& newcomer) {
  if (auto agreed = check_terms(newcomer); !agreed) return agreed;
  auto group = std::find_if(groups_.begin(), groups_.end(), [&](const Group& known) {
    return are_one_node(known[0], newcomer) || (newcomer.node_rank && known[0].node_rank == newcomer.node_rank);
  });
  if (group == groups_.end()) {
    group = groups_.emplace(groups_.end());
  } else if (!are_one_node(group->front(), newcomer)) {
    return Error{format("{} and {} both claim --node-rank {}", group->front().host, newcomer.host, *newcomer.node_rank),
                 newcomer.task ? "a variable in the job script is expanded once, for all nodes; leave --node-rank out"
                               : "give each node its own, from 0 up; it is 0 where it is not given"};
  }
  if (!group->empty() && group->front().command != newcomer.command) {
    return Error{format("the tasks on {} have different programs or arguments, but make one job, whose workers there "
                        "would all get the first's",
                        newcomer.host),
                 "for a job from each task, add --via local; a worker finds its number in RANK and LOCAL_RANK"};
  }
  const auto later = [&](const JoinRequest& task) { return task.task->index > newcomer.task->index; };
  group->insert(std::find_if(group->begin(), group->end(), later), newcomer);
  ++member_count_;
  return Done{};
}

void Membership::remove(std::uint64_t member) {
  for (auto& group : groups_)
    member_count_ -= static_cast<int>(std::erase_if(group, [&](const JoinRequest& task) { return task.id == member; }));
  std::erase_if(groups_, [](const Group& group) { return group.empty(); });
}

const Membership::Group* Membership::group_of(std::uint64_t member) const {
  for (const auto& group : groups_) {
    if (std::any_of(group.begin(), group.end(), [&](const JoinRequest& task) { return task.id == member; }))
      return &group;
  }
  return nullptr;
}

std::vector<std::uint64_t> Membership::tasks_beside(std::uint64_t member) const {
  std::vector<std::uint64_t> tasks;
  if (const Group* group = group_of(member)) {
    for (const auto& task : *group) tasks.push_back(task.id);
  }
  return tasks;
}

bool Membership::is_whole(std::uint64_t member) const {
  return (!rendezvous_.outer.empty() && is_full()) || is_whole(*group_of(member));
}

bool Membership::is_whole(const Group& group) const {
  return (!rendezvous_.outer.empty() && is_full()) || !group[0].task || std::ssize(group) >= group[0].task->local_count;
}

bool Membership::is_full() const {
  if (!rendezvous_.outer.empty()) return member_count_ >= expected_members();
  return std::ssize(groups_) >= rendezvous_.max_nodes && std::ssize(whole_groups()) >= rendezvous_.max_nodes;
}

bool Membership::has_quorum() const {
  const int fewest = rendezvous_.outer.empty() ? rendezvous_.min_nodes : rendezvous_.fewest_of_step;
  return is_full() || (fewest > 0 && std::ssize(groups_) >= fewest && std::ssize(whole_groups()) >= fewest);
}

int Membership::expected_members() const {
  const OuterTask task = rendezvous_.self.task.value_or(OuterTask());
  return rendezvous_.outer.empty() ? rendezvous_.max_nodes * task.local_count : task.count;
}

std::string Membership::describe() const {
  std::vector<std::string> hosts;
  std::set<int> present;
  for (const auto& group : groups_) {
    hosts.push_back(group[0].host);
    for (const auto& member : group)
      present.insert(rendezvous_.outer.empty() ? member.node_rank.value_or(-1) : member.task->index);
  }
  const int count = rendezvous_.outer.empty() ? rendezvous_.max_nodes : expected_members();
  std::vector<int> missing;
  for (int number = 0; number < count && !present.contains(-1); ++number) {
    if (!present.contains(number)) missing.push_back(number);
  }
  if (!rendezvous_.outer.empty()) {
    return format("{} of {}'s {} tasks have come, from {}; missing: {}", member_count_, rendezvous_.outer, count,
                  join_briefly(hosts), describe_ranges(missing));
  }
  return format("{} of {} nodes {} come: {}{}", hosts.size(), rendezvous_.min_nodes, hosts.size() == 1 ? "has" : "have",
                join_briefly(hosts), missing.empty() ? "" : "; missing: node rank " + describe_ranges(missing));
}

std::vector<Membership::Group> Membership::whole_groups() const {
  std::vector<Group> whole = groups_;
  std::erase_if(whole, [&](const Group& group) { return !is_whole(group); });
  return whole;
}

Result<std::vector<Membership::JoinedNode>> Membership::arrange(const Shape& shape) const {
  std::vector<Group> groups = whole_groups();
  // --nnodes may count the outer launcher's tasks, as torchrun's would.
  if (!rendezvous_.outer.empty() && shape.nodes > std::ssize(groups) && shape.nodes == member_count_) {
    for (const auto& group : std::exchange(groups, {})) {
      for (const auto& task : group) groups.push_back({task});
    }
  }
  const auto order = [&](const Group& group) {
    const JoinRequest& first = group[0];
    const bool writes = rendezvous_.writer_host && to_lower(first.host) == to_lower(*rendezvous_.writer_host);
    return std::tuple(first.node_rank, !writes, rendezvous_.outer.empty() ? 0 : first.task->index,
                      first.id != rendezvous_.self.id, first.host.size(), first.host);
  };
  std::stable_sort(groups.begin(), groups.end(),
                   [&](const auto& left, const auto& right) { return order(left) < order(right); });
  if (rendezvous_.writer_host && std::get<1>(order(groups[0]))) {
    return Error{
        format("--writer {} cannot hold rank 0, which is on {}", quote(*rendezvous_.writer_host), groups[0][0].host),
        "name a host of the job as it names itself, and give it --node-rank 0 or none"};
  }

  if (!rendezvous_.outer.empty()) {
    HostSet offered{rendezvous_.outer};
    for (const auto& group : groups) offered.hosts.push_back({group[0].host});
    Recovery recovery = rendezvous_.recovery;
    if (rendezvous_.wanted_of_step > 0)
      recovery.spares = std::clamp(static_cast<int>(groups.size()) - rendezvous_.wanted_of_step, 0, recovery.spares);
    const auto selected = select_with_spares(std::move(offered), shape, recovery);
    if (!selected) return selected.error();
    groups.resize(selected->set.hosts.size());
  }
  std::vector<JoinedNode> nodes;
  for (const auto& group : groups) {
    auto pooled = group.size() > 1 ? pool(group) : std::nullopt;
    if (group.size() > 1 && !pooled) {
      if (auto added = add_apart(group, nodes); !added) return added.error();
      continue;
    }
    nodes.push_back(node_of(group[0], static_cast<int>(group.size())));
    nodes.back().pooled = std::move(pooled);
    if (!shape.workers) take_count(nodes.back().host, group[0]);
  }
  return nodes;
}

}  // namespace dlrun
