// The part of Checkup in which the nodes work together: the network, and then the all-reduce.

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "check/checkup.hpp"
#include "check/node_tests.hpp"
#include "job/lineup.hpp"

namespace dlrun {

// Each node that is found at fault is left out, and the rest search again.
void Checkup::begin_network() {
  stage_ = Stage::kNetwork;
  last_answer_ = now_;
  searchers_ = agents_that_passed(Subject::kNetwork);
  if (searchers_.empty()) return finish();
  std::vector<NetworkSearch::Node> members;
  for (const int agent : searchers_) {
    const Ready& ready = nodes_[agent].ready.value();
    members.push_back({agent, nodes_[agent].name, ready.contact, ready.interfaces});
  }
  const int past_rounds = search_ ? search_->rounds() : 0;
  search_.emplace(std::move(members), settings_.interfaces, settings_.one_machine, past_rounds);
  follow(search_->begin());
}

void Checkup::follow(NetworkSearch::Step step) {
  orders_.insert(orders_.end(), step.probes.begin(), step.probes.end());
  if (!step.result) return;
  if (!*step.result) {
    const auto culprits = search_->culprits();
    for (const auto& [agent, error] : culprits) checklist_.add({Subject::kNetwork, error}, agent);
    if (!culprits.empty()) return begin_network();
    checklist_.add({Subject::kNetwork, step.result->error()}, std::nullopt);
    return finish();
  }
  const NetworkSearch::Choice& choice = **step.result;
  std::set<std::string> names;
  for (std::size_t index = 0; index < choice.size(); ++index) {
    names.insert((interfaces_[searchers_[index]] = choice[index]).name);
    reachability_[searchers_[index]] = search_->reachability()[index];
  }
  network_summary_ =
      format("{}; {} is {}", join_briefly({names.begin(), names.end()}), nodes_[searchers_[0]].name, choice[0].address);
  begin_libraries();
}

void Checkup::begin_libraries() {
  stage_ = Stage::kLibraries;
  for (const int agent : searchers_) {
    NodePlan node{.interface = interfaces_.at(agent).name, .reachability = reachability_.at(agent)};
    if (const auto& machine = nodes_[agent].machine) node.gpus = NodeGpus{machine->gpu_ids()};
    ask(agent, {.test = Test::kNetwork, .node = std::move(node)});
  }
}

void Checkup::plan_for_good_nodes() {
  const auto wanted = std::ssize(settings_.working_hosts());
  std::map<int, Ready> lineup;
  for (const int agent : agents_that_passed(Subject::kGpus)) {
    const CheckedNode& node = nodes_[agent];
    if (agent >= wanted || !node.machine || !interfaces_.contains(agent)) continue;
    if (checklist_.has_failed(Subject::kNetwork, agent)) continue;
    lineup[agent] = {.gpus = node.machine->gpu_ids(), .cpus = node.ready->cpus};
  }
  plan_is_whole_ = std::ssize(lineup) == wanted;
  if (!plan_is_whole_) {
    checklist_.skip(Subject::kRanks, "not every node can take its share");
    settings_.shape.named_ranks.clear();
  }
  if (lineup.empty()) return;
  auto plan = place_ranks(settings_, lineup);
  if (!plan && plan_is_whole_) checklist_.add({Subject::kRanks, plan.error()}, std::nullopt);
  if (!plan) return;
  checklist_.pass(Subject::kRanks,
                  format("{} on {}", count_of(plan->world_size, "rank"), count_of(std::ssize(plan->nodes), "node")));
  for (auto& node : plan->nodes) {
    node.interface = interfaces_.at(node.agent).name;
    node.reachability = reachability_.at(node.agent);
  }
  plan_ = std::move(*plan);
  world_ = world_of(*plan_);
}

Hardware Checkup::hardware_of(const NodePlan& node) const {
  const Machine& machine = nodes_[node.agent].machine.value();
  return {machine, bind_node(machine, node, settings_.job.binding)};
}

std::optional<Preview> Checkup::preview() const {
  if (!plan_ || !plan_is_whole_) return std::nullopt;
  Preview preview{*plan_};
  for (const auto& node : plan_->nodes) preview.hardware.emplace_back(hardware_of(node));
  return preview;
}

Examine Checkup::all_reduce_on(const NodePlan& node, const std::string& id) const {
  const JobSpec& job = settings_.job;
  Environment base = job.forwarded;
  base.insert(job.overrides.begin(), job.overrides.end());
  base.erase("SLURM_JOB_ID");  // Slurm's variables would list every host.
  const Hardware hardware = hardware_of(node);
  Examine order{
      .test = Test::kAllReduce, .text = id, .defaults = default_names({job, world_, node, hardware, 0}), .node = node};
  for (int local_rank = 0; local_rank < node.workers; ++local_rank) {
    order.ranks.push_back(rank_variables({job, world_, node, hardware, local_rank}, base));
    order.ranks.back()[kNcclLibraryVariable] = nodes_[node.agent].nccl_library;
  }
  return order;
}

void Checkup::begin_all_reduce() {
  if (searchers_.size() == 1 && nodes_.size() > 1) checklist_.skip(Subject::kNetwork, "only one node is left");
  checklist_.pass(Subject::kNetwork, network_summary_);
  plan_for_good_nodes();
  if (!plan_) return finish();
  const auto any_node = [&](const auto& holds) {
    return std::any_of(plan_->nodes.begin(), plan_->nodes.end(),
                       [&](auto& node) { return holds(node, *nodes_[node.agent].machine); });
  };
  if (any_node(
          [](auto&, const Machine& machine) { return machine.gpus.empty() || machine.mask_variable != kCudaMask; })) {
    checklist_.skip(Subject::kAllReduce, "it needs NVIDIA GPUs on every node");
    return finish();
  }
  if (any_node([](const NodePlan& node, auto&) {
        return node.workers > std::ssize(node.gpus->ids) && !node.gpus->rehearsal;
      })) {
    checklist_.skip(Subject::kAllReduce, "NCCL needs a GPU for each rank, and these ranks share them");
    return finish();
  }
  const Error missing{"not run, since libnccl.so.2 was not found",
                      "if the program has no NCCL of its own, install one or add it to LD_LIBRARY_PATH"};
  bool all_have_nccl = true;
  for (const auto& node : plan_->nodes) {
    if (!nodes_[node.agent].nccl_library.empty()) continue;
    checklist_.add({Subject::kAllReduce, missing, false}, node.agent);
    all_have_nccl = false;
  }
  if (!all_have_nccl) return finish();
  stage_ = Stage::kAllReduce;
  const NodePlan& first = plan_->nodes.front();
  Examine order = all_reduce_on(first, "");
  order.ranks.resize(1);
  ask(first.agent, std::move(order));
}

}  // namespace dlrun
