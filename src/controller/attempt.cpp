#include "controller/attempt.hpp"

#include <algorithm>
#include <csignal>

#include "audit/audit.hpp"
#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "controller/node_selection.hpp"
#include "diagnosis/hints.hpp"
#include "protocol/packed_world.hpp"

namespace dlrun {

Attempt::Attempt(Outbox& outbox, const JobSettings& settings, int number, std::vector<int> participants,
                 OutputHistory earlier_output)
    : outbox_(outbox),
      settings_(settings),
      participants_(std::move(participants)),
      began_(outbox.now),
      earlier_output_(std::move(earlier_output)),
      world_{.attempt = number} {
  outbox_.note({AttemptBegan{number}});
}

Attempt::~Attempt() = default;

void Attempt::on_message(int agent, const Report& message) {
  handle_message(
      Overloaded{
          [&](const Ready& ready) { on_ready(agent, ready); },
          [&](const Reserved& reserved) { on_reserved(agent, reserved); },
          [&](const Refused& refused) {
            if (!has_ended() && !has_launched()) refuser_ = agent;
            end({refused.error});
          },
          [&](const Probed& probed) {
            if (search_ && !coordinator_ && !has_ended()) follow(search_->on_probed(agent, probed));
          },
          [&](const Calls& calls) { coordinate([&](Coordinator& it) { it.on_calls(agent, calls); }); },
          [&](const FileOperationDone& done) { on_file_operation_done(agent, done); },
          [&](const Exited& exited) { on_exited(exited); },
          [&](const Writes& writes) { on_writes(agent, writes); },
          [&](const GpuTrouble& trouble) { on_gpu_trouble(trouble); },
          [&](const Aborted& aborted) {
            if (is_rank(aborted.rank)) fail(abort_of(aborted, plan_));
          },
          [&](const Inspected& answer) { inspections_.on_inspected(agent, answer); },
          [&](const Progress& progress) {
            if (has_launched()) collectives_.on_progress(progress, outbox_.now);
          },
          [&](const CollectiveRecord& record) { root_cause_.on_last_record(record); },
          [&](const PeerMessage& peer_message) {
            if (peer_message.to < kEveryNode || peer_message.to >= std::ssize(plan_.nodes)) return;
            outbox_.send(peer_message.to == kEveryNode ? kEveryAgent : plan_.nodes[peer_message.to].agent,
                         peer_message);
          },
          // The Controller, or the head before it, deals with these.
          Ignore<Cleared, Lost, Returned, Interrupted, Signalled, Unheard, Remark, Warning, Output, InputWanted,
                 FromPrompt, InputLine, HookCall, CheckAnswer, ControlCall, Replicated, LeaseExpired, Superseded,
                 ReportsHeld, HandedOver, SnapshotWanted, CopySurveyed, Provisioning>(),
      },
      message);
  take_verdict();
}

void Attempt::ring_alarms() {
  coordinate([](Coordinator& it) { it.context().ring_alarms(); });
}

void Attempt::on_time() {
  inspections_.on_time();
  if (!has_ended() && has_launched()) inspect_if_asked();
  take_verdict();
}

void Attempt::inspect_if_asked() {
  if (const auto request = root_cause_.take_request(outbox_.now)) {
    inspections_.begin(*request,
                       [this](Inspection found) { root_cause_.on_inspection(std::move(found), outbox_.now); });
  }
  if (const auto request = hang_detector_->take_request(collectives_.last_progress(), outbox_.now)) {
    inspections_.begin(*request, [this](Inspection found) {
      if (auto warning = hang_detector_->on_inspection(std::move(found), call_state(), outbox_.now))
        outbox_.warn(std::move(*warning));
      note_stall(hang_detector_->take_stall());
    });
  }
}

void Attempt::watch_collectives() {
  if (const auto count = collectives_.take_count(outbox_.now)) outbox_.send(kEveryAgent, *count);
  if (const auto request = collectives_.take_request(outbox_.now)) {
    inspections_.begin(*request, [this](Inspection found) {
      collectives_.on_inspection(std::move(found), call_state().exited_ranks, outbox_.now);
    });
  }
  if (const auto request = collectives_.stragglers().take_request()) {
    inspections_.begin(*request, [this](const Inspection& found) {
      const std::size_t known = stragglers().size();
      if (auto news = collectives_.stragglers().on_inspection(found, outbox_.now)) outbox_.warn(std::move(*news));
      for (std::size_t index = known; index < stragglers().size(); ++index) outbox_.note({stragglers()[index]});
    });
  }
  for (auto& warning : collectives_.take_warnings()) outbox_.warn(std::move(warning));
  note_stall(collectives_.take_stall());
}

void Attempt::note_stall(std::optional<Standstill> stall) {
  if (stall) outbox_.note({Stalled{stall->end - stall->begin, outbox_.now - stall->end}});
}

Milliseconds Attempt::fault_time() const {
  if (!outcome_->cause || !has_launched()) return ended_;
  const Cause& cause = *outcome_->cause;
  std::optional<Milliseconds> time = root_cause_.opened();
  if (cause.kind == Cause::Kind::kHang)
    time = sooner(time, sooner(collectives_.wait_began(), hang_detector_->hang_began()));
  if (cause.kind == Cause::Kind::kNodeLost && cause.summary.find(kSilence) != std::string::npos)
    time = sooner(time, ended_ - settings_.timeouts.node);
  return time.value_or(ended_);
}

CallState Attempt::call_state() {
  const auto& context = coordinator_->context();
  CallState state{.busy_hosts = context.busy_hosts(),
                  .exited_ranks = {context.exited_ranks.begin(), context.exited_ranks.end()}};
  for (const auto& wait : coordinator_->waits()) state.waits.push_back({wait.what, wait.ranks, wait.missing});
  collectives_.add_to(state);
  return state;
}

std::optional<Milliseconds> Attempt::deadline() const {
  const auto always = sooner(inspections_.deadline(), coordinator_ ? coordinator_->context().deadline() : std::nullopt);
  if (has_ended() || !has_launched()) return always;
  const auto watching = root_cause_.is_open() ? std::nullopt : sooner(collectives_.deadline(), gpu_faults_.deadline());
  return sooner(sooner(always, watching), sooner(root_cause_.deadline(), hang_detector_->deadline()));
}

void Attempt::end(Outcome outcome) {
  if (has_ended()) return;
  root_cause_.close();
  outcome_ = root_cause_.cause() ? failed_by(*root_cause_.cause()) : std::move(outcome);
  ended_ = outbox_.now;
  was_running_ = running_;
  if (const auto since =
          has_launched() ? sooner(collectives_.stalled_since(), hang_detector_->stalled_since()) : std::nullopt)
    note_stall(Standstill{*since, ended_});
  outbox_.note({AttemptEnded{*outcome_, ended_ - fault_time()}});
}

void Attempt::fail(Cause cause) {
  if (has_ended()) return;
  root_cause_.accept(std::move(cause));
  end({});
}

void Attempt::write_off(int agent) {
  if (!has_launched() || !depends_on(agent) || !written_off_.insert(agent).second) return;
  const NodePlan& node = coordinator_->context().node_of_agent(agent);
  for (int rank = node.first_rank; rank < node.first_rank + node.workers; ++rank) {
    if (!running_[rank]) continue;
    running_[rank] = false;
    --running_count_;
    coordinate([&](Coordinator& it) { it.on_rank_exit(rank); });
  }
  fail_file_operations_of_lost_agents();
}

void Attempt::on_file_operation_done(int agent, FileOperationDone done) {
  const auto [first, end] = open_file_operations_.equal_range(agent);
  const auto open =
      std::find_if(first, end, [&](const auto& file_operation) { return file_operation.second == done.round; });
  if (open == end) return;
  open_file_operations_.erase(open);
  coordinate([&](Coordinator& it) { it.context().on_file_operation_done(agent, std::move(done)); });
}

// Each failure may lead to a further round.
void Attempt::fail_file_operations_of_lost_agents() {
  for (auto agent = written_off_.begin(); agent != written_off_.end() && !open_file_operations_.empty();) {
    const auto file_operation = open_file_operations_.find(*agent);
    if (file_operation == open_file_operations_.end()) {
      ++agent;
      continue;
    }
    on_file_operation_done(*agent, {file_operation->second, Error{"the node was lost"}});
    agent = written_off_.begin();
  }
}

void Attempt::take_verdict() {
  fail_file_operations_of_lost_agents();
  if (root_cause_.cause()) return end({});
  if (!has_launched() || has_ended()) return;
  if (!root_cause_.is_open()) {
    if (collectives_.deadlock()) return fail(*collectives_.deadlock());
    if (hang_detector_->hang()) return fail(*hang_detector_->hang());
    watch_collectives();
    if (auto warning = gpu_faults_.on_time(outbox_.now)) outbox_.warn(std::move(*warning));
  }
  if (running_count_ == 0) end({});
}

bool Attempt::depends_on(int agent) const {
  if (plan_.nodes.empty()) return std::binary_search(participants_.begin(), participants_.end(), agent);
  const auto node =
      std::partition_point(plan_.nodes.begin(), plan_.nodes.end(), [&](auto& it) { return it.agent < agent; });
  return node != plan_.nodes.end() && node->agent == agent;
}

std::vector<int> Attempt::running_ranks() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(running_); ++rank) {
    if (running_[rank]) ranks.push_back(rank);
  }
  return ranks;
}

AttemptRecord Attempt::record() const {
  AttemptRecord record{.number = number(),
                       .world_size = has_launched() ? plan_.world_size : 0,
                       .resumed_from = world_.resume_from,
                       .duration = ended_ - began_,
                       .outcome = outcome_.value()};
  for (const int agent : participants_) record.hosts.push_back(host_label(settings_.hosts[agent], agent));
  if (coordinator_) record.suspect_checkpoints = coordinator_->checkpoints().suspects();
  if (!record.outcome.cause) return record;
  Cause cause = gpu_faults_.explain(root_cause_.final_cause(), ended_);
  if (cause.kind != Cause::Kind::kSpawn && cause.kind != Cause::Kind::kNodeLost && cause.rank) {
    const auto was_stopped = [&](int rank) { return was_running_[rank] && rank != cause.rank; };
    cause.stopped = static_cast<int>(std::count(was_running_.begin(), was_running_.end(), true)) -
                    (was_running_[*cause.rank] ? 1 : 0) -
                    static_cast<int>(std::count_if(cause.victims.begin(), cause.victims.end(), was_stopped)) -
                    static_cast<int>(std::count_if(cause.alike.begin(), cause.alike.end(), was_stopped));
  }
  // What a rank did before it hung, or before a signal killed it, does not explain that.
  if (audit_ && cause.rank && (cause.kind == Cause::Kind::kExit || cause.signal == SIGABRT))
    cause.missing_file = audit_->explain(*cause.rank, cause.lines);
  if (!settings_.job.container.image.empty()) cause.hint = hint_in_container(cause.lines).value_or(cause.hint);
  if (coordinator_ && !cause.lacks_shared_memory) cause.hint = coordinator_->hint_for(cause.lines).value_or(cause.hint);
  if (cause.missing_file) cause.hint = cause.missing_file->hint;
  record.outcome = failed_by(std::move(cause));
  return record;
}

std::vector<int> Attempt::unready_agents() const {
  std::vector<int> agents = participants_;
  std::erase_if(agents, [&](int agent) { return ready_.contains(agent); });
  return agents;
}

std::string Attempt::what_delays_start() const {
  if (waits_for_gpus()) return "waiting for your other runs to free GPUs on " + reservation_->waits_on()->host;
  if (!coordinator_) return search_ ? "the nodes are looking for a network that they share" : "";
  return format("{} on {}", coordinator_->is_hashing() ? "verifying a checkpoint" : "waiting for the output directory",
                coordinator_->context().busy_hosts());
}

void Attempt::on_ready(int agent, const Ready& ready) {
  if (has_ended() || !plan_.nodes.empty() || !depends_on(agent)) return;
  ready_.emplace(agent, ready);
  if (ready_.size() < participants_.size()) return;

  auto plan = place_ranks(settings_, ready_);
  if (!plan) return end({plan.error()});
  plan_ = std::move(*plan);
  std::vector<std::string> idle;
  for (const int other : participants_) {
    if (!depends_on(other) && number() == 0) idle.push_back(settings_.hosts[other].name);
  }
  if (!idle.empty())
    outbox_.say(format("the workers fit without {}; -N would spread them over more nodes", join_briefly(idle)));
  check_pythons();
  if (has_ended()) return;
  if (settings_.job.gpus.sharing != Sharing::kOverlaps) reservation_.emplace(outbox_, settings_.shape, plan_);
  if (!reservation_ || reservation_->is_done()) search_network();
}

void Attempt::on_reserved(int agent, const Reserved& reserved) {
  if (has_ended() || !reservation_ || reservation_->is_done()) return;
  reservation_->on_reserved(agent, reserved);
  if (reservation_->is_done()) search_network();
}

void Attempt::search_network() {
  std::vector<NetworkSearch::Node> nodes;
  for (const auto& node : plan_.nodes) {
    const Ready& report = ready_.at(node.agent);
    nodes.push_back({node.agent, node.host, report.contact, report.interfaces});
  }
  search_.emplace(std::move(nodes), settings_.interfaces, settings_.one_machine);
  follow(search_->begin());
}

void Attempt::check_pythons() {
  std::vector<NodePython> pythons;
  for (const auto& node : plan_.nodes) pythons.push_back({node.agent, node.host, ready_.at(node.agent).python});
  const auto mismatches = compare_pythons(pythons);
  if (mismatches.empty()) return;
  Error error = summarise(mismatches);
  if (!mismatches.front().is_fatal) return outbox_.say(format("{}\nhint: {}", error.message, error.hint));
  refuser_ = mismatches.front().agent;
  end({std::move(error)});
}

void Attempt::follow(NetworkSearch::Step step) {
  for (auto& probe : step.probes) outbox_.send(probe.agent, std::move(probe.message));
  if (!step.result) return;
  const auto& network = *step.result;
  if (!network) return end({network.error()});
  open_output(*network);
}

void Attempt::open_output(const NetworkSearch::Choice& network) {
  const int attempt = number();
  world_ = world_of(plan_);
  world_.attempt = attempt;
  world_.master_address = network[0].address;
  world_.ports = ready_.at(participants_.front()).ports;
  for (auto& node : plan_.nodes) {
    node.interface = network[node.node_rank].name;
    node.reachability = search_->reachability()[node.node_rank];
    world_.addresses.push_back(network[node.node_rank].address);
  }
  if (network[0].is_ipv6()) {
    world_.master_names = {plan_.nodes[0].host, ready_.at(plan_.nodes[0].agent).host_name};
    world_.master_addresses = plan_.nodes[0].reachability.reached;
  }
  std::map<std::string, std::string> host_at;
  for (const auto& node : plan_.nodes) {
    const auto [first, is_new] = host_at.try_emplace(network[node.node_rank].address, node.host);
    if (is_new || settings_.one_machine || first->second == node.host || attempt > 0) continue;
    outbox_.say(format("{} and {} are one machine, so their ranks may share GPUs", first->second, node.host));
    break;
  }
  const BindOptions& binding = settings_.job.binding;
  const auto has_gpus = [](const NodePlan& node) { return node.gpus && !node.gpus->ids.empty(); };
  if (attempt == 0 && binding.one_gpu && !binding.virtual_local_rank && std::ranges::none_of(plan_.nodes, has_gpus))
    outbox_.say("--gpu-bind has no effect, as no rank has a GPU");
  job_ = settings_.job;
  move_directories(job_, ready_.at(plan_.nodes[0].agent).copy.path);
  coordinator_.emplace(job_, plan_, attempt);
  coordinate([&](Coordinator& it) { it.open(earlier_output_); });
}

void Attempt::coordinate(const std::function<void(Coordinator&)>& event) {
  if (!coordinator_) return;
  CoordinatorContext& context = coordinator_->context();
  context.set_time(outbox_.now);
  event(*coordinator_);
  for (auto& envelope : context.take_envelopes()) {
    if (const auto* file_operation = std::get_if<FileOperation>(&envelope.message))
      open_file_operations_.emplace(envelope.agent, file_operation->round);
    outbox_.send(envelope.agent, std::move(envelope.message));
  }
  for (auto& notice : context.take_notices())
    notice.is_warning ? outbox_.warn(std::move(notice.text)) : outbox_.say(std::move(notice.text));
  if (auto commit = std::exchange(context.last_commit, std::nullopt)) outbox_.note({std::move(*commit)});
  const auto& opened = coordinator_->opened();
  if (has_launched() || has_ended() || !opened) return;
  if (!*opened) return end({opened->error()});
  launch();
}

void Attempt::launch() {
  world_.resume_from = coordinator_->resume_from();
  // Addresses do not pack as names do. They are for the services of the first node, and for TF_CONFIG.
  PackedWorld for_first_node = pack_world(world_);
  PackedWorld for_all = for_first_node;
  const bool all_get_addresses = settings_.job.frameworks.tf_config || participants_.size() == 1;
  if (!all_get_addresses) for_all.rest.addresses.clear();
  outbox_.send(kEveryAgent, std::move(for_all));
  if (!all_get_addresses) outbox_.send(plan_.nodes[0].agent, std::move(for_first_node));
  for (const auto& node : plan_.nodes) outbox_.send(node.agent, Start{node});
  for (int agent = 0; agent < std::ssize(settings_.hosts); ++agent) {
    if (settings_.timeouts.rejoin > 0 && !depends_on(agent)) outbox_.send(agent, StandBy{});
  }
  outbox_.actions.emplace_back(Launched{plan_, world_});
  running_.assign(plan_.world_size, true);
  running_count_ = plan_.world_size;
  watch_afresh();
}

void Attempt::on_writes(int agent, const Writes& writes) {
  if (!has_launched()) return;
  if (!audit_) audit_ = std::make_unique<Audit>(job_, plan_, number());
  for (auto& line : audit_->take(agent, writes)) outbox_.say(std::move(line));
  outbox_.send(agent, WritesTaken{});
}

void Attempt::on_gpu_trouble(const GpuTrouble& trouble) {
  if (!is_rank(trouble.rank)) return;
  if (auto warning = gpu_faults_.on_trouble(trouble, outbox_.now)) outbox_.warn(std::move(*warning));
  if (gpu_faults_.fatal()) fail(*gpu_faults_.fatal());
}

void Attempt::on_exited(const Exited& exited) {
  if (!is_rank(exited.rank) || !running_[exited.rank]) return;
  running_[exited.rank] = false;
  --running_count_;
  if (!has_ended() || root_cause_.cause())
    root_cause_.on_exit(exited, coordinator_->context().culprit_for(exited.rank), outbox_.now);
  coordinate([&](Coordinator& it) { it.on_rank_exit(exited.rank); });
}

}  // namespace dlrun
