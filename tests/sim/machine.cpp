#include "machine.hpp"

#include <doctest/doctest.h>

#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "cluster.hpp"

namespace dlrun::sim {

SimulatedNode::SimulatedNode(Cluster& cluster, int index, AgentCore::Setup setup)
    : cluster_(cluster), index_(index), core_(setup, *this), alarm_(cluster.clock, [this] {
        if (runs_agent_) core_.on_time();
      }) {}

Milliseconds SimulatedNode::now() const { return cluster_.clock.now(); }

std::string SimulatedNode::address() const { return format("10.0.{}.{}", index_ / 250, index_ % 250); }

void SimulatedNode::after(Milliseconds delay, std::function<void()> event) {
  cluster_.clock.after(delay, [this, happen = std::move(event), preparation = preparations_] {
    if (runs_agent_ && preparation == preparations_) happen();
  });
}

void SimulatedNode::start_agent() {
  runs_agent_ = true;
  core_.begin();
}

bool SimulatedNode::accept(const SimulatedLink::Pointer& link) {
  if (!runs_agent_ || !listens_) return false;
  std::erase_if(callers_, [](const auto& it) { return !it->is_open(); });
  callers_.push_back(link);
  link->set_handlers({.on_link_message = [this, caller = std::weak_ptr(link)](const LinkEnvelope& first) {
    core_.on_first_message(caller.lock(), first);
  }});
  return true;
}

void SimulatedNode::on_adopted(const Adopt& adoption) {
  is_adopted_ = true;
  term_ = adoption.head.term;
  grace_ = adoption.timeouts.grace;
  has_children_ = adoption.members.size() > 1;
}

std::shared_ptr<void> SimulatedNode::dial(const Member& child, Milliseconds limit, Branches::OnDialled on_done) {
  return cluster_.dial(index_, child, limit, [this, done = std::move(on_done)](auto routes, auto link) {
    if (!runs_agent_) return link ? link->close() : void();
    calls_.push_back(link);
    done(std::move(routes), std::move(link));
  });
}

Contact SimulatedNode::listen() {
  listens_ = true;
  return {static_cast<std::uint64_t>(index_), 1};
}

void SimulatedNode::start_head(std::string inheritance) { cluster_.start_head(index_, inheritance); }

void SimulatedNode::on_head_exit() {
  if (runs_agent_) core_.on_head_exit({"it has gone"});
}

void SimulatedNode::ask_witness(const std::string& file, std::function<void(Witness)> on_done) {
  cluster_.ask_witness(index_, file, Witness::kFoundVoters, [this, done = std::move(on_done)](Witness witness) {
    if (runs_agent_) done(witness);
  });
}

void SimulatedNode::obey(Order order) {
  handle_message(Overloaded{
                     [&](const Prepare& preparation) { prepare(preparation); },
                     [&](const Probe& probe) {
                       after(probe.delay + 1, [this, probe] {
                         report(Probed{probe.round, {{probe.target.addresses[0], address()}}});
                       });
                     },
                     [&](const HookAnswer& answer) {
                       cluster_.confirmed_save = std::max(cluster_.confirmed_save, answer.connection);
                     },
                     [&](const Start& share) { start(share.node); },
                     [&](const Inspect& request) { after(1, [this, request] { inspect(request); }); },
                     [&](const Stop& stop) {
                       if (!stop_) stop_.emplace(grace_);
                       stop_->request(stop.signal, now());
                       advance_stop();
                     },
                     Ignore<Reserve, PackedWorld, StandBy, Signal, FreePorts, Dismiss, Input, FileOperation, Reply,
                            Replies, PeerMessage, Count, WritesTaken, ToPrompt, InputLineWanted, CheckOrder,
                            ControlAnswer, Replicate, OutputKept, HoldReports, TakeOver, SnapshotPiece>(),
                 },
                 order);
}

void SimulatedNode::prepare(const Prepare& order) {
  if (!ranks.empty()) FAIL("an attempt is freed while its ranks run");
  ++preparations_;
  attempt_ = order.attempt;
  attempt_term_ = term_;
  stop_.reset();
  are_processes_gone_ = false;
  if (cluster_.is(index_, BadHost::kNeverReady)) return;
  after(cluster_.clock.pick(20), [this, holds_ports = order.first_agent == index_] {
    if (cluster_.is(index_, BadHost::kUnfit)) return report(Refused{{"it has no GPU"}});
    if (stop_) return;
    report(Ready{.interfaces = {{"eth0", address(), 8}},
                 .contact = {static_cast<std::uint64_t>(index_), 1},
                 .ports = {holds_ports ? 1 + index_ : 0}});
  });
}

void SimulatedNode::start(const NodePlan& plan) {
  after(cluster_.clock.pick(10), [this, plan] {
    if (stop_) return;
    for (int rank = plan.first_rank; rank < plan.first_rank + plan.workers; ++rank) {
      cluster_.on_rank_start(attempt_term_, attempt_);
      ranks[rank] = {};
      after(cluster_.options.run_time + cluster_.clock.pick(kSecond), [this, rank] { exit_rank(attempt_, {rank}); });
    }
    if (cluster_.options.has_successors) print_and_save();
  });
}

void SimulatedNode::print_and_save() {
  after(cluster_.clock.pick(20 * kSecond), [this] {
    if (ranks.empty()) return;
    report(Output{.bytes = format("{} {}\n", index_, ++cluster_.printed_lines[index_])});
    if (ranks.contains(0)) {
      const int number = ++cluster_.saves;
      report(HookCall{number, 0, {"saved", std::to_string(number), "1"}});
    }
    print_and_save();
  });
}

void SimulatedNode::inspect(const Inspect& request) {
  Inspected answer{request.round};
  const auto fault = cluster_.injected.find(attempt_);
  for (const auto& [rank, state] : ranks) {
    RankView view{.rank = rank,
                  .state = state.state,
                  .since_progress = cluster_.is_stalled ? Cluster::kNever : 0,
                  .symptom = {state.symptom}};
    const bool is_odd = fault != cluster_.injected.end() && fault->second.rank == rank;
    if (request.depth == Inspect::Depth::kStacks)
      view.stack = {{is_odd ? "train.py" : "/torch/distributed/c10d.py", 1, "f"}};
    answer.ranks.push_back(std::move(view));
  }
  report(std::move(answer));
}

void SimulatedNode::exit_rank(int attempt, Exited exited) {
  if (attempt != attempt_ || ranks.erase(exited.rank) == 0) return;
  cluster_.on_rank_end(exited.signal == SIGKILL);
  report(std::move(exited));
  if (stop_) advance_stop();
}

void SimulatedNode::advance_stop() {
  using Step = StopSequence::Step;
  if (are_processes_gone_) return;
  const Step step = stop_->advance(ranks.empty() ? StopSequence::Alive::kNothing : StopSequence::Alive::kRanks, now());
  if (step == Step::kSignalSessions) ask_ranks_to_stop();
  if (step == Step::kKillSessions || step == Step::kKillAll) {
    for (const auto& entry : ranks)
      after(cluster_.clock.pick(20),
            [this, rank = entry.first] { exit_rank(attempt_, {.rank = rank, .signal = SIGKILL}); });
  }
  if (step == Step::kDone) {
    are_processes_gone_ = true;
    core_.on_processes_gone({});
    return after(cluster_.clock.pick(8) == 0 ? cluster_.clock.pick(kSecond) : 1, [this] { core_.on_cleaned_up(); });
  }
  if (const auto due = stop_->deadline()) {
    after(*due - now(), [this, due] {
      if (stop_->deadline() == due) advance_stop();
    });
  }
}

// Some take most of their grace period.
void SimulatedNode::ask_ranks_to_stop() {
  for (auto& entry : ranks) {
    if (std::exchange(entry.second.was_asked_to_stop, true)) continue;
    after(cluster_.clock.pick(8) == 0 ? cluster_.clock.pick(grace_ - kSecond) : cluster_.clock.pick(20),
          [this, rank = entry.first] { exit_rank(attempt_, {.rank = rank, .signal = SIGTERM}); });
  }
}

void SimulatedNode::note_terminated() { ask_ranks_to_stop(); }

void SimulatedNode::terminate_step() {
  if (runs_agent_) core_.on_signal(SIGTERM, AgentCore::Receiver::kWholeStep);
}

void SimulatedNode::end_starter(bool dismisses) {
  if (runs_agent_) core_.on_starter_event(dismisses);
}

// The watchdog kills the ranks.
void SimulatedNode::kill_agent() {
  runs_agent_ = false;
  for (auto count = std::exchange(ranks, {}).size(); count > 0; --count) cluster_.on_rank_end(true);
  for (const auto& link : callers_) link->close();
  for (const auto& call : calls_) {
    if (const auto link = call.lock()) link->close();
  }
}

}  // namespace dlrun::sim
