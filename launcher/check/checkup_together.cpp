// The part of Checkup in which the nodes work together: the network, and then the all-reduce.

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "check/checkup.hpp"
#include "check/node_tests.hpp"

namespace dlrun {
namespace {

bool has_arrived(const Route& route) { return !route.source.empty(); }

}  // namespace

// Each node that is found at fault is left out, and the rest search again.
void Checkup::begin_network() {
  stage_ = Stage::kNetwork;
  last_answer_ = now_;
  last_routes_.clear();
  searchers_.clear();
  std::vector<NetworkSearch::Node> members;
  for (const int agent : agents_that_passed({Subject::kNetwork})) {
    const Ready& ready = nodes_[agent].ready.value();
    // Beside a second of its kind, a node shows whether it has any interface to offer.
    const NetworkSearch::Node nameless{agent, kTheNode, ready.contact, ready.interfaces};
    const bool stays_local = settings_.one_machine || nodes_.size() == 1;
    const auto alone = NetworkSearch({nameless, nameless}, settings_.interfaces, stays_local).begin().result;
    if (alone && !*alone) {
      checklist_.add({Subject::kNetwork, alone->error()}, agent);
      continue;
    }
    searchers_.push_back(agent);
    members.push_back({agent, nodes_[agent].name, ready.contact, ready.interfaces});
  }
  if (members.empty()) return finish();
  constexpr int kRoundsOfSearch = 8;  // So that an earlier search's answers count for nothing.
  search_.emplace(std::move(members), settings_.interfaces, settings_.one_machine, kRoundsOfSearch * searches_++);
  follow(search_->begin());
}

void Checkup::follow(NetworkSearch::Step step) {
  if (!step.probes.empty()) last_routes_.clear();
  orders_.insert(orders_.end(), step.probes.begin(), step.probes.end());
  if (!step.result) return;
  if (!*step.result) return blame_network(step.result->error());
  const NetworkSearch::Choice& choice = **step.result;
  std::set<std::string> names;
  for (std::size_t index = 0; index < choice.size(); ++index)
    names.insert((interfaces_[searchers_[index]] = choice[index]).name);
  checklist_.pass(Subject::kNetwork, format("{}; {} is {}", join_briefly({names.begin(), names.end()}),
                                            nodes_[searchers_[0]].name, choice[0].address));
  begin_all_reduce();
}

// The others have called the first node, unless that has called too: then each has called the next, in a ring.
void Checkup::blame_network(const Error& error) {
  const bool is_ring = last_routes_.contains(searchers_.front());
  std::map<int, int> callee_of_failed;
  for (std::size_t index = 0; index < searchers_.size(); ++index) {
    const auto routes = last_routes_.find(searchers_[index]);
    if (routes != last_routes_.end() && std::none_of(routes->second.begin(), routes->second.end(), has_arrived))
      callee_of_failed[routes->first] = searchers_[is_ring ? (index + 1) % searchers_.size() : 0];
  }
  if (callee_of_failed.empty()) {
    checklist_.add({Subject::kNetwork, error}, std::nullopt);
    return begin_all_reduce();
  }
  const bool all_failed = callee_of_failed.size() > 1 && callee_of_failed.size() + 1 == searchers_.size();
  for (const auto& [caller, callee] : callee_of_failed) {
    const auto& routes = last_routes_.at(caller);
    const std::string why = routes.empty() ? "" : format(" at {} ({})", routes.front().target, routes.front().failure);
    if (is_ring || all_failed) {
      checklist_.add(
          {Subject::kNetwork,
           {format("{} cannot reach it{}", is_ring ? nodes_[caller].name : "another node", why), error.hint}},
          callee);
    } else {
      checklist_.add({Subject::kNetwork, {format("it cannot reach {}{}", nodes_[callee].name, why), error.hint}},
                     caller);
    }
  }
  begin_network();
}

// With bad nodes, the good ones keep the shares that they would have had.
void Checkup::place_ranks() {
  const int wanted = static_cast<int>(settings_.working_hosts().size());
  std::vector<int> agents = agents_that_passed({Subject::kGpus});
  std::erase_if(agents,
                [&](int agent) { return agent >= wanted || !nodes_[agent].machine || !interfaces_.contains(agent); });
  if (agents.empty()) return;
  plan_is_whole_ = std::ssize(agents) == wanted;
  Shape shape = settings_.shape;
  if (!plan_is_whole_) {
    if (shape.workers)
      shape.workers = static_cast<int>(std::max(std::ssize(agents), *shape.workers * std::ssize(agents) / wanted));
    shape.named_ranks.clear();
  }
  std::vector<Host> hosts;
  std::vector<Grant> grants;
  for (const int agent : agents) {
    hosts.push_back(settings_.hosts[agent]);
    hosts.back().name = nodes_[agent].name;
    hosts.back().cpus = nodes_[agent].ready->cpus;
    grants.emplace_back(nodes_[agent].machine->gpu_ids());
  }
  auto plan = make_plan(hosts, shape, grants);
  if (!plan && plan_is_whole_) checklist_.add({Subject::kGpus, plan.error()}, std::nullopt);
  if (!plan) return;
  for (auto& node : plan->nodes) {
    node.agent = agents[node.agent];
    node.use_interface(interfaces_.at(node.agent).name, nodes_[node.agent].ready->interfaces);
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

std::vector<Environment> Checkup::variables_on(const NodePlan& node) const {
  const JobSpec& job = settings_.job;
  Environment base = job.forwarded;
  base.insert(job.overrides.begin(), job.overrides.end());
  base.erase("SLURM_JOB_ID");  // Slurm's variables would list every host.
  const Hardware hardware = hardware_of(node);
  std::vector<Environment> ranks;
  for (int local_rank = 0; local_rank < node.workers; ++local_rank) {
    ranks.push_back(rank_variables({job, world_, node, hardware, local_rank}, base));
    ranks.back()[kNcclLibraryVariable] = nodes_[node.agent].nccl_library;
  }
  return ranks;
}

void Checkup::begin_all_reduce() {
  place_ranks();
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
  ask(first.agent, {.test = Test::kAllReduce, .ranks = {variables_on(first).front()}});
}

}  // namespace dlrun
