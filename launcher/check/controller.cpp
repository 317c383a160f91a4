#include "check/controller.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "check/node_tests.hpp"
#include "controller/node_selection.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeForFurtherFailures = 2 * kSecond;

Milliseconds time_to_arrive(const Timeouts& timeouts) { return timeouts.start / 8; }
Milliseconds time_to_answer(const Timeouts& timeouts) { return timeouts.start / 2; }

Complaint overdue(Test test, Milliseconds limit) {
  const std::string within = format("within {} (half of --start-timeout)", describe_duration(limit));
  if (test == Test::kSetup)
    return {Subject::kSetup, {"--sync or --setup did not end within --start-timeout", "raise that limit"}};
  if (test == Test::kDevices)
    return {Subject::kGpus,
            {"the GPU driver did not answer " + within, "it may be wedged: try nvidia-smi on the node"}};
  if (test == Test::kAllReduce) {
    return {Subject::kAllReduce,
            {"the all-reduce did not end " + within,
             "try another network with --iface; for NCCL's own account, add -x NCCL_DEBUG=INFO -x "
             "NCCL_DEBUG_FILE=$PWD/nccl.%h.%p"}};
  }
  if (test == Test::kNetwork) {
    return {Subject::kNetwork,
            {"the resolver or the home directory did not answer " + within, "try hostname -i and ls ~ on the node"}};
  }
  if (test == Test::kClock) return {Subject::kReach, {"dlrun did not answer " + within, "the node may be overloaded"}};
  return {test == Test::kFiles ? Subject::kProgram : Subject::kOutput,
          {"a file system did not answer " + within, "try ls on the node, in the working and output directories"}};
}

}  // namespace

CheckController::CheckController(JobSettings settings, Milliseconds now, Milliseconds epoch, bool waits_in_queue)
    : settings_(std::move(settings)), now_(now), epoch_(epoch), last_answer_(now), nodes_(settings_.hosts.size()) {
  // srun starts all its tasks at once, and may take its time before that.
  const Milliseconds head_start = settings_.under_slurm ? settings_.timeouts.start : 0;
  if (!waits_in_queue) last_arrival_ = now + head_start;
  for (int agent = 0; agent < std::ssize(nodes_); ++agent) {
    nodes_[agent].name = host_label(settings_.hosts[agent], agent);
    silent_.insert(agent);
  }
  orders_.push_back({kEveryAgent, CheckOrder{Test::kContact, settings_.job}});
}

std::optional<Milliseconds> CheckController::deadline() const {
  const Timeouts& timeouts = settings_.timeouts;
  if (is_done() || !last_arrival_) return std::nullopt;
  if (last_call_) return last_call_;
  return silent_.empty() ? last_answer_ + time_for_answers() : *last_arrival_ + time_to_arrive(timeouts);
}

void CheckController::set_time(Milliseconds now) {
  now_ = now;
  if (const auto limit = deadline(); limit && now >= *limit) on_time_out();
}

std::vector<OrderEnvelope> CheckController::take_orders() {
  advance();
  return std::exchange(orders_, {});
}

void CheckController::ask(int agent, CheckOrder order) {
  for (std::size_t count = std::max<std::size_t>(order.ranks.size(), 1); count > 0; --count)
    awaited_.emplace(agent, order.test);
  orders_.push_back({agent, std::move(order)});
  last_answer_ = now_;
}

void CheckController::test_node(int agent) {
  for (const Test test : {Test::kFiles, Test::kDevices}) ask(agent, {test});
}

// A setup has as long as in a launch.
Milliseconds CheckController::time_for_answers() const {
  const Timeouts& timeouts = settings_.timeouts;
  const bool sets_up = std::ranges::any_of(awaited_, [](const auto& entry) { return entry.second == Test::kSetup; });
  return sets_up ? timeouts.start + timeouts.provision : time_to_answer(timeouts);
}

void CheckController::on_announced(int agent, const std::string& name) {
  nodes_.at(agent).name = settings_.hosts[agent].name = name;
  last_arrival_ = now_;
}

void CheckController::on_unreachable(int agent, Error error) {
  if (is_done() || std::exchange(nodes_.at(agent).is_gone, true)) return;
  if (error.hint.empty()) error.hint = "leave the node out with --exclude";
  results_.add({Subject::kReach, std::move(error)}, agent);
  if (silent_.erase(agent) > 0 && last_arrival_) last_arrival_ = now_;  // The next login can begin.
  awaited_.erase(agent);
  if (stage_ == Stage::kMarking && agent == marker_) {
    // Its agent takes the mark away as it leaves.
    awaited_.clear();
    results_.skip(Subject::kOutput, format("{} was lost while the others looked for its file", nodes_[agent].name));
  }
  if (stage_ == Stage::kNetwork) begin_network();
  if (stage_ != Stage::kAllReduce) return;
  if (std::none_of(plan_->nodes.begin(), plan_->nodes.end(), [&](auto& node) { return node.agent == agent; })) return;
  if (round_ > 0) return report_hang(nullptr);
  results_.skip(Subject::kAllReduce, format("{} was lost before it ended", nodes_[agent].name));
  finish();
}

void CheckController::on_tasks_failed(const std::vector<std::string>& names, const Error& error) {
  last_arrival_ = now_;
  for (const auto& name : names) {
    const auto node = std::find_if(nodes_.begin(), nodes_.end(), [&](auto& known) { return known.name == name; });
    if (node == nodes_.end()) {
      unassigned_.emplace(name, error);
    } else {
      on_unreachable(static_cast<int>(node - nodes_.begin()), error);
    }
  }
}

// They take the places that are left once the other nodes have come.
void CheckController::assign_failed_tasks(bool is_last_chance) {
  if (unassigned_.empty()) return;
  std::vector<int> vacant;
  std::copy_if(silent_.rbegin(), silent_.rend(), std::back_inserter(vacant),
               [this](int agent) { return settings_.hosts[agent].name.empty(); });
  if (vacant.size() > unassigned_.size() && !is_last_chance) return;
  for (auto& [name, error] : std::exchange(unassigned_, {})) {
    if (vacant.empty()) return give_up(std::move(error));
    on_announced(vacant.back(), name);
    on_unreachable(vacant.back(), std::move(error));
    vacant.pop_back();
  }
}

void CheckController::give_up(Error error) {
  if (is_done()) return;
  results_.add({Subject::kReach, std::move(error)}, std::nullopt);
  for (const int agent : silent_) nodes_[agent].is_gone = true;
  finish();
}

void CheckController::on_report(const ReportEnvelope& envelope) {
  const int agent = envelope.agent;
  if (is_done() || agent < 0 || agent >= std::ssize(nodes_) || nodes_[agent].is_gone) return;
  const Report& message = envelope.message;
  if (const auto* lost = std::get_if<Lost>(&message)) on_unreachable(agent, {lost->reason});
  if (const auto* answer = std::get_if<CheckAnswer>(&message)) on_answer(agent, *answer);
  if (const auto* ready = std::get_if<Ready>(&message); ready != nullptr && silent_.erase(agent) > 0) {
    nodes_[agent].ready = *ready;
    clock_asked_[agent] = now_;
    ask(agent, {Test::kClock});
    const bool is_provided = !settings_.job.setup.empty() || !settings_.job.sync.directory.empty();
    is_provided ? ask(agent, {Test::kSetup}) : test_node(agent);
  }
  if (const auto* probed = std::get_if<Probed>(&message); probed != nullptr && stage_ == Stage::kNetwork) {
    last_answer_ = now_;
    follow(search_->on_probed(agent, *probed));
  }
}

void CheckController::on_answer(int agent, const CheckAnswer& answer) {
  const auto [first, end] = awaited_.equal_range(agent);
  const auto awaited = std::find_if(first, end, [&](const auto& entry) { return entry.second == answer.test; });
  if (awaited == end || (answer.test == Test::kAllReduce && answer.round != round_)) return;
  if (round_ > 0 && !answer.complaints.empty()) return retry_all_reduce();
  if (answer.is_final) awaited_.erase(awaited);
  last_answer_ = now_;
  for (const auto& complaint : answer.complaints) results_.add(complaint, agent);

  CheckedNode& node = nodes_[agent];
  if (answer.test == Test::kClock) {
    const Milliseconds time = answer.time - epoch_;
    node.skew = time - std::clamp(time, clock_asked_[agent], now_);
  } else if (answer.test == Test::kSetup && answer.complaints.empty()) {
    test_node(agent);
  } else if (answer.test == Test::kFiles) {
    node.files = answer.files;
  } else if (answer.test == Test::kDevices) {
    node.versions = answer.versions;
    node.python = answer.python;
    node.machine = answer.machine;
    node.nccl_library = answer.text;
  } else if (answer.test == Test::kMark && !answer.text.empty()) {
    for (const int other : writers()) {
      if (other != agent) ask(other, {.test = Test::kFindMark, .text = mark_name()});
    }
  } else if (answer.test == Test::kFindMark && answer.text.empty() && answer.complaints.empty()) {
    const Error error{format("{} is not the directory that {} has there", quote(settings_.job.output.directory),
                             nodes_[marker_].name),
                      "choose one on a shared file system, or add --output-per-node"};
    results_.add({Subject::kOutput, error}, agent);
  } else if (answer.test == Test::kAllReduce && !answer.is_final) {
    has_nccl_id_ = true;
    for (const NodePlan& share : plan_->nodes) {
      CheckOrder order = all_reduce_on(share, answer.text);
      if (share.first_rank == 0) order.ranks.erase(order.ranks.begin());
      if (!order.ranks.empty()) ask(share.agent, std::move(order));
    }
  } else if (answer.test == Test::kAllReduce && !answer.complaints.empty()) {
    last_call_ = last_call_.value_or(now_ + kTimeForFurtherFailures);
  }
}

void CheckController::on_time_out() {
  const Timeouts& timeouts = settings_.timeouts;
  if (!silent_.empty()) {
    assign_failed_tasks(true);
    const Error error{
        format("no answer within {} (an eighth of --start-timeout)", describe_duration(time_to_arrive(timeouts))),
        "it may be down, or its login may hang; leave it out with --exclude"};
    for (const int agent : std::set(silent_)) on_unreachable(agent, error);
    return;
  }
  if (stage_ == Stage::kAllReduce && !last_call_) {
    if (round_ > 0) return retry_all_reduce();
    for (const auto& [agent, test] : awaited_) hung_.insert(agent);
    // Until NCCL has made its id, it has used neither peers nor InfiniBand.
    if (has_nccl_id_) remedies_ = remedies_for(*plan_, settings_.job);
    return retry_all_reduce();
  }
  for (const auto& [agent, test] : std::exchange(awaited_, {})) {
    if (!last_call_) results_.add(overdue(test, time_to_answer(timeouts)), agent);
  }
  if (stage_ != Stage::kNetwork) return;
  results_.add({Subject::kNetwork, {"the search for a network did not end", "try --iface"}}, std::nullopt);
  finish();
}

void CheckController::advance() {
  assign_failed_tasks(false);
  if (stage_ == Stage::kNodes && silent_.empty() && awaited_.empty()) begin_marking();
  if (stage_ == Stage::kMarking && awaited_.empty()) begin_network();
  if (stage_ == Stage::kLibraries && awaited_.empty()) begin_all_reduce();
  if (stage_ != Stage::kAllReduce || !awaited_.empty()) return;
  if (round_ > 0) return report_hang(&remedies_[round_ - 1]);
  results_.pass(Subject::kAllReduce, format("NCCL summed correctly over {}", count_of(plan_->world_size, "rank")));
  finish();
}

std::string CheckController::mark_name() const { return ".dlrun-check-" + settings_.job.id; }

void CheckController::begin_marking() {
  stage_ = Stage::kMarking;
  judge_gpu_counts(settings_, nodes_, results_);
  const auto agents = writers();
  if (agents.size() < 2 || settings_.job.output.per_node) return;
  marker_ = agents.front();
  ask(marker_, {.test = Test::kMark, .text = mark_name()});
}

// Those that have written their test file for the output directory.
std::vector<int> CheckController::writers() const {
  auto agents = agents_that_passed(Subject::kOutput);
  std::erase_if(agents, [this](int agent) { return nodes_[agent].files.output_bytes < 0; });
  return agents;
}

std::vector<int> CheckController::agents_that_passed(Subject subject) const {
  std::vector<int> agents;
  for (int agent = 0; agent < std::ssize(nodes_); ++agent) {
    if (!nodes_[agent].is_gone && !results_.has_failed(subject, agent)) agents.push_back(agent);
  }
  return agents;
}

void CheckController::finish() {
  stage_ = Stage::kDone;
  const auto count = std::ssize(nodes_);
  results_.pass(Subject::kReach, format("{} answer{}", count_of(count, "node"), count == 1 ? "s" : ""));
  if (!settings_.job.setup.empty() && !agents_that_passed(Subject::kSetup).empty())
    results_.pass(Subject::kSetup, count_of(std::ssize(settings_.job.setup), "command") + " ran");
  for (const Subject subject : {Subject::kNetwork, Subject::kRanks, Subject::kAllReduce})
    results_.skip(subject, "the nodes did not get that far");
  judge_facts(settings_.job, nodes_, results_);
}

// Each node that is found at fault is left out, and the rest search again.
void CheckController::begin_network() {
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

void CheckController::follow(NetworkSearch::Step step) {
  orders_.insert(orders_.end(), step.probes.begin(), step.probes.end());
  if (!step.result) return;
  if (!*step.result) {
    const auto culprits = search_->culprits();
    for (const auto& [agent, error] : culprits) results_.add({Subject::kNetwork, error}, agent);
    if (!culprits.empty()) return begin_network();
    results_.add({Subject::kNetwork, step.result->error()}, std::nullopt);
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

void CheckController::begin_libraries() {
  stage_ = Stage::kLibraries;
  for (const int agent : searchers_) {
    NodePlan node{.interface = interfaces_.at(agent).name, .reachability = reachability_.at(agent)};
    if (const auto& machine = nodes_[agent].machine) node.gpus = NodeGpus{machine->gpu_ids()};
    ask(agent, {.test = Test::kNetwork, .node = std::move(node)});
  }
}

void CheckController::plan_for_good_nodes() {
  const auto wanted = std::ssize(settings_.working_hosts());
  std::map<int, Ready> lineup;
  for (const int agent : agents_that_passed(Subject::kGpus)) {
    const CheckedNode& node = nodes_[agent];
    if (agent >= wanted || !node.machine || !interfaces_.contains(agent)) continue;
    if (results_.has_failed(Subject::kNetwork, agent)) continue;
    lineup[agent] = {.gpus = node.machine->gpu_ids(), .cpus = node.ready->cpus};
  }
  plan_is_whole_ = std::ssize(lineup) == wanted;
  if (!plan_is_whole_) {
    results_.skip(Subject::kRanks, "not every node can take its share");
    settings_.shape.named_ranks.clear();
  }
  if (lineup.empty()) return;
  auto plan = place_ranks(settings_, lineup);
  if (!plan && plan_is_whole_) results_.add({Subject::kRanks, plan.error()}, std::nullopt);
  if (!plan) return;
  results_.pass(Subject::kRanks,
                format("{} on {}", count_of(plan->world_size, "rank"), count_of(std::ssize(plan->nodes), "node")));
  for (auto& node : plan->nodes) {
    node.interface = interfaces_.at(node.agent).name;
    node.reachability = reachability_.at(node.agent);
  }
  plan_ = std::move(*plan);
  world_ = world_of(*plan_);
}

Hardware CheckController::hardware_of(const NodePlan& node) const {
  const Machine& machine = nodes_[node.agent].machine.value();
  return {machine, bind_node(machine, node, settings_.job.binding)};
}

std::optional<Preview> CheckController::preview() const {
  if (!plan_ || !plan_is_whole_) return std::nullopt;
  Preview preview{*plan_};
  for (const auto& node : plan_->nodes) preview.hardware.emplace_back(hardware_of(node));
  return preview;
}

CheckOrder CheckController::all_reduce_on(const NodePlan& node, const std::string& id) const {
  const JobSpec& job = settings_.job;
  Environment base = job.forwarded;
  base.insert(job.overrides.begin(), job.overrides.end());
  base.erase("SLURM_JOB_ID");  // Slurm's variables would list every host.
  const Hardware hardware = hardware_of(node);
  CheckOrder order{.test = Test::kAllReduce,
                   .text = id,
                   .defaults = default_names({job, world_, node, hardware, 0}),
                   .node = node,
                   .round = round_};
  for (int local_rank = 0; local_rank < node.workers; ++local_rank) {
    order.ranks.push_back(rank_variables({job, world_, node, hardware, local_rank}, base));
    order.ranks.back()[kNcclLibraryVariable] = nodes_[node.agent].nccl_library;
    if (round_ == 0) continue;
    for (const auto& name : remedies_[round_ - 1].variables) order.ranks.back()[name] = "1";
  }
  return order;
}

void CheckController::begin_all_reduce() {
  if (searchers_.size() == 1 && nodes_.size() > 1) results_.skip(Subject::kNetwork, "only one node is left");
  results_.pass(Subject::kNetwork, network_summary_);
  plan_for_good_nodes();
  if (!plan_) return finish();
  const auto any_node = [&](const auto& holds) {
    return std::any_of(plan_->nodes.begin(), plan_->nodes.end(),
                       [&](auto& node) { return holds(node, *nodes_[node.agent].machine); });
  };
  if (any_node(
          [](auto&, const Machine& machine) { return machine.gpus.empty() || machine.mask_variable != kCudaMask; })) {
    results_.skip(Subject::kAllReduce, "it needs NVIDIA GPUs on every node");
    return finish();
  }
  if (any_node([](const NodePlan& node, auto&) {
        return node.workers > std::ssize(node.gpus->ids) && !node.gpus->rehearsal;
      })) {
    results_.skip(Subject::kAllReduce, "NCCL needs a GPU for each rank, and these ranks share them");
    return finish();
  }
  const Error missing{"not run, since libnccl.so.2 was not found",
                      "if the program has no NCCL of its own, install one or add it to LD_LIBRARY_PATH"};
  bool all_have_nccl = true;
  for (const auto& node : plan_->nodes) {
    if (!nodes_[node.agent].nccl_library.empty()) continue;
    results_.add({Subject::kAllReduce, missing, false}, node.agent);
    all_have_nccl = false;
  }
  if (!all_have_nccl) return finish();
  stage_ = Stage::kAllReduce;
  ask_for_nccl_id();
}

void CheckController::ask_for_nccl_id() {
  const NodePlan& first = plan_->nodes.front();
  CheckOrder order = all_reduce_on(first, "");
  order.ranks.resize(1);
  ask(first.agent, std::move(order));
}

void CheckController::retry_all_reduce() {
  awaited_.clear();
  if (++round_ > std::ssize(remedies_)) return report_hang(nullptr);
  ask_for_nccl_id();
}

void CheckController::report_hang(const Remedy* cure) {
  Complaint complaint = overdue(Test::kAllReduce, time_to_answer(settings_.timeouts));
  if (cure != nullptr) {
    complaint.error = {
        format("{}, but does with {}", complaint.error.message, cure->settings(" and ")),
        format("add -x {}, which costs speed, and tell the administrator: {}", cure->settings(" -x "), cure->meaning)};
  } else if (round_ > 1) {
    complaint.error.message += ", nor with " + remedies_[round_ - 2].settings(" and ");
  }
  for (const int agent : hung_) results_.add(complaint, agent);
  finish();
}

}  // namespace dlrun
