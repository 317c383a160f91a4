#include "cluster.hpp"

#include <doctest/doctest.h>

#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"

namespace dlrun::sim {
namespace {

constexpr Milliseconds kNodeTimeout = 30 * kSecond;
constexpr Milliseconds kNoticing = kNodeTimeout + kNodeTimeout / 4;  // The longest that a link takes to see silence.
constexpr Milliseconds kRunTime = kHour;
constexpr Milliseconds kNever = 1000 * kHour;

JobSettings make_settings(int nodes, const Recovery& recovery) {
  JobSettings made{.shape = {.workers_per_node = Cluster::kWorkers}, .job = {.recovery = recovery}, .nodes = nodes};
  made.timeouts = {
      .node = kNodeTimeout, .hang = 20 * kMinute, .stall_warning = 0, .rejoin = recovery.max_restarts > 0 ? kHour : 0};
  for (int node = 0; node < nodes + recovery.spares; ++node) made.hosts.push_back({format("n{}", node)});
  return made;
}

}  // namespace

Cluster::Cluster(unsigned seed, int nodes, Recovery recovery, std::vector<Fault> faults, int fan_out)
    : random_(seed),
      faults_(std::move(faults)),
      settings_(make_settings(nodes, recovery)),
      controller_(settings_),
      agents_(settings_.hosts.size()) {
  const auto branches = first_branches({0, static_cast<int>(agents_.size())}, nodes, fan_out);
  lay_out(branches, fan_out);
  for (const Branch branch : branches) {
    for (int agent = branch.head; agent < branch.end; ++agent) agents_[agent].branch = branch;
  }
}

int Cluster::lay_out(const std::vector<Branch>& branches, int fan_out) {
  int depth = 0;
  for (const auto& branch : branches) {
    agents_[branch.head].end = branch.end;
    agents_[branch.head].depth = 1 + lay_out(divide_into_branches(branch.head + 1, branch.end, fan_out), fan_out);
    depth = std::max(depth, agents_[branch.head].depth);
  }
  return depth;
}

void Cluster::run() {
  perform(controller_.begin(now_));
  controller_.expect_agents(now_);
  for (int agent = 0; agent < std::ssize(agents_); ++agent) log_in(agent);
  while (conclusions_ == 0) {
    const auto deadline = controller_.deadline();
    if (now_ > 100 * kHour || (!deadline && events_.empty())) FAIL("the job does not end");
    if (deadline && (events_.empty() || *deadline < events_.begin()->first)) {
      now_ = std::max(now_ + 1, *deadline);
      perform(controller_.on_time(now_));
    } else {
      const auto event = events_.extract(events_.begin());
      now_ = std::max(now_, event.key());
      event.mapped()();
    }
  }
  if (conclusions_ != 1 || controller_.deadline()) FAIL("the job ends twice");
  for (const auto& agent : agents_) {
    if (agent.linked && !agent.ranks.empty() && agent.reachable_from <= now_) FAIL("a rank outlives the job");
  }
}

void Cluster::log_in(int agent) {
  if (is(agent, BadHost::kRefusesLogin) || is(agent, BadHost::kBlackHole)) {
    // TCP gives up after about two minutes, and an sshd that stalls never does.
    const Milliseconds delay = is(agent, BadHost::kRefusesLogin) ? pick(3 * kSecond)
                               : pick(2) == 0                    ? 130 * kSecond
                                                                 : kNever;
    return after(delay, [this, agent] { perform(controller_.on_host_failure(agent, {"cannot reach it"}, now_)); });
  }
  if (is(agent, BadHost::kDiesIdle)) die_when_idle(agent);
  after(is(agent, BadHost::kSlowLogin) ? pick(90 * kSecond) : pick(200), [this, agent] {
    agents_[agent].announced = true;
    controller_.expect_agents(now_);
    controller_.on_announced(agent, "");
    link_what_is_known(agents_[agent].branch);
  });
}

void Cluster::link_what_is_known(Branch branch) {
  if (!std::all_of(&agents_[branch.head], agents_.data() + branch.end, std::mem_fn(&Agent::announced))) return;
  for (int agent = branch.head; agent < branch.end; ++agent) {
    if (agents_[agent].finished) continue;
    agents_[agent].waiting = false;
    for (const auto& message : std::exchange(agents_[agent].unsent, {})) send_down(agent, message);
  }
}

void Cluster::bypass(int agent) {
  if (!agents_[agent].waiting) return;
  const Branch branch = agents_[agent].branch;
  for (int other = branch.head; other < branch.end; ++other) {
    agents_[other].direct = true;
    link_what_is_known(agents_[other].branch = {other, other + 1});
  }
}

void Cluster::hang_up(const std::vector<int>& agents) {
  for (const int agent : agents) {
    Agent& node = agents_[agent];
    if (node.linked && !node.ranks.empty()) FAIL("the launcher hangs up on a node with ranks");
    bool is_whole = true;
    for (int other = node.branch.head; other < node.branch.end && !node.direct; ++other)
      is_whole &= std::ranges::binary_search(agents, other);
    node.finished |= is_whole;
  }
  after(0, [this] { check_done(); });
}

// Just before a failure or the end is the worst moment.
void Cluster::die_when_idle(int agent) {
  after(pick(2) == 0 ? 5 * kSecond + pick(kMinute) : kRunTime - pick(10 * kSecond), [this, agent] {
    const Attempt& attempt = controller_.attempt();
    if (attempt.has_launched() && !attempt.has_ended() && !attempt.depends_on(agent) && agents_[agent].linked &&
        !agents_[agent].waiting && (agents_[agent].direct || agents_[agent].end == agent + 1))
      cut_off(agent, true);
  });
}

void Cluster::perform(const Actions& actions) {
  for (const auto& action : actions) {
    std::visit(Overloaded{
                   [&](const OrderEnvelope& envelope) {
                     const auto message = std::make_shared<const Order>(envelope.message);
                     if (envelope.agent != kEveryAgent) return send_down(envelope.agent, message);
                     for (int agent = 0; agent < std::ssize(agents_); ++agent) send_down(agent, message);
                   },
                   [&](const Say& say) { said.push_back(say.text); },
                   [&](const Launched& launched) {
                     if (launched.world.ports.master != 1 + launched.plan.nodes[0].agent) FAIL("rank 0 lacks its port");
                     waits.push_back(now_ - last_rank_time_);
                     inject(launched.world.attempt, launched.plan);
                   },
                   [&](const Bypass& order) { bypass(order.agent); },
                   [&](const HangUp& order) { hang_up(order.agents); },
                   [&](const CallBack& call) { call_back(call.agent); },
                   [&](const Conclude& end) {
                     conclusion = end;
                     waits.push_back(now_ - last_rank_time_);
                     ++conclusions_;
                   },
               },
               action);
  }
}

void Cluster::send_down(int agent, const std::shared_ptr<const Order>& message) {
  Agent& node = agents_[agent];
  if (!node.linked) return;
  if (node.waiting) {
    if (std::holds_alternative<Prepare>(*message)) node.unsent.clear();
    return node.unsent.push_back(message);
  }
  node.last_down = std::max(node.last_down, now_ + pick(50));
  after(node.last_down - now_, [this, agent, message, epoch = node.epoch] {
    if (agents_[agent].epoch == epoch) obey(agent, *message);
  });
}

void Cluster::report(int agent, Report message) {
  Agent& node = agents_[agent];
  if (!node.linked) return;
  node.last_up = std::max(node.last_up, now_ + (pick(20) == 0 ? pick(900) : pick(50)));
  const ReportEnvelope envelope{agent, std::move(message), node.attempt};
  after(node.last_up - now_, [this, envelope, epoch = node.epoch] {
    Agent& sender = agents_[envelope.agent];
    if (sender.epoch != epoch) return;
    if (settings_.job.recovery.max_restarts > 0 && !std::holds_alternative<Returned>(envelope.message))
      recorded_.push_back(envelope);
    perform(controller_.on_message(envelope, now_));
    if (recorded_.empty() || conclusions_ > 0) return;
    ReportEnvelope old = recorded_[pick(std::ssize(recorded_))];
    if (old.attempt == controller_.attempt().number()) return;
    if (auto* exited = std::get_if<Exited>(&old.message)) *exited = {exited->rank, kReplayedStatus};
    if (!controller_.on_message(old, now_).empty()) FAIL("a message of an old attempt was acted on");
  });
}

void Cluster::obey(int agent, const Order& message) {
  Agent& node = agents_[agent];
  const std::string address = format("10.0.{}.{}", agent / 250, agent % 250);
  std::visit(Overloaded{
                 [&](const Prepare& order) {
                   node.attempt = order.attempt;
                   node.stopping = false;
                   if (is(agent, BadHost::kNeverReady)) return;
                   if (is(agent, BadHost::kUnfit)) return report(agent, Refused{{"it has no GPU"}});
                   const Ports ports{order.first_agent == agent ? 1 + agent : 0};
                   report(agent, Ready{.interfaces = {{"eth0", address, 8}}, .contact = {1, 1}, .ports = ports});
                 },
                 [&](const Probe& probe) {
                   report(agent, Probed{probe.round, {{probe.target.addresses[0], address}}});
                 },
                 [&](const Start& share) { start(share.node); },
                 [&](const Inspect& request) { inspect(agent, request); },
                 [&](const Stop&) { stop(agent); },
                 [&](const Dismiss&) {
                   node.dismissed = true;
                   settle(agent);
                 },
                 [](const auto&) {},
             },
             message);
}

void Cluster::start(const NodePlan& plan) {
  Agent& node = agents_[plan.agent];
  if (alive_ranks_ > 0 && alive_attempt_ != node.attempt) FAIL("two attempts run at once");
  alive_attempt_ = node.attempt;
  for (int rank = plan.first_rank; rank < plan.first_rank + plan.workers; ++rank) {
    node.ranks[rank] = {};
    ++alive_ranks_;
    ++started_ranks;
    after(kRunTime + pick(kSecond), [this, agent = plan.agent, rank, attempt = node.attempt] {
      if (agents_[agent].attempt == attempt) exit(agent, {rank});
    });
  }
}

// Some ranks take their time.
void Cluster::stop(int agent) {
  Agent& node = agents_[agent];
  if (std::exchange(node.stopping, true)) return;
  for (const auto& [rank, state] : node.ranks) {
    after(pick(8) == 0 ? pick(settings_.timeouts.grace) : pick(20),
          [this, agent, stopped = rank, attempt = node.attempt] {
            if (agents_[agent].attempt == attempt) exit(agent, {.rank = stopped, .signal = SIGTERM});
          });
  }
  settle(agent);
}

void Cluster::exit(int agent, Exited exited) {
  if (agents_[agent].ranks.erase(exited.rank) == 0) return;
  --alive_ranks_;
  last_rank_time_ = now_;
  report(agent, std::move(exited));
  settle(agent);
}

void Cluster::settle(int agent) {
  const Agent& node = agents_[agent];
  if (!node.ranks.empty()) return;
  if (node.dismissed)
    return after(std::max(node.last_up - now_, 0L) + 1, [this, agent, epoch = node.epoch] {
      if (agents_[agent].epoch != epoch) return;
      agents_[agent].finished = true;
      check_done();
    });
  if (node.stopping) report(agent, Cleared{});
}

void Cluster::inspect(int agent, const Inspect& request) {
  Inspected answer{request.round};
  for (const auto& [rank, state] : agents_[agent].ranks) {
    RankView view{
        .rank = rank, .state = state.state, .since_progress = is_stalled_ ? kNever : 0, .symptom = {state.symptom}};
    const auto fault = injected.find(agents_[agent].attempt);
    const bool is_odd = fault != injected.end() && fault->second.rank == rank;
    if (request.depth == Inspect::Depth::kStacks)
      view.stack = {{is_odd ? "train.py" : "/torch/distributed/c10d.py", 1, "f"}};
    answer.ranks.push_back(std::move(view));
  }
  report(agent, std::move(answer));
}

void Cluster::inject(int attempt, const Plan& plan) {
  is_stalled_ = false;
  if (attempt >= std::ssize(faults_)) return;
  const int rank = pick(plan.world_size);
  const Injection cause{faults_[attempt], plan.node_of(rank).agent, rank};
  // Nodes also fail while the workers are still being started.
  const bool may_be_early =
      cause.fault == Fault::kPowerOff || cause.fault == Fault::kPartition || cause.fault == Fault::kCtrlC;
  after(may_be_early && pick(3) == 0 ? pick(50) : 100 + pick(kMinute), [this, attempt, plan, cause] {
    injected[attempt] = cause;
    const auto die_after = [&](Milliseconds delay, const Exited& exited) {
      after(delay, [this, cause, exited, attempt] {
        if (agents_[cause.agent].attempt == attempt) exit(cause.agent, exited);
      });
    };
    const Symptom raised{Symptom::Kind::kException, {"ValueError"}};
    switch (cause.fault) {
      case Fault::kExit:
      case Fault::kSegfault:
        die_after(pick(300), cause.fault == Fault::kExit ? Exited{cause.rank, 7} : Exited{cause.rank, 0, SIGSEGV});
        return fell_the_others(plan, cause, Symptom::Kind::kPeerGone, 0);
      case Fault::kSlowRaise:
        agents_[cause.agent].ranks.at(cause.rank).symptom = raised.kind;
        die_after(pick(10 * kSecond), {.rank = cause.rank, .code = 1, .symptom = raised});
        return fell_the_others(plan, cause, Symptom::Kind::kPeerGone, 0);
      case Fault::kFreeze:
        agents_[cause.agent].ranks.at(cause.rank).state = RankState::kStopped;
        [[fallthrough]];
      case Fault::kSilentHang:
        is_stalled_ = true;
        return fell_the_others(plan, cause, Symptom::Kind::kTimeout, pick(2) == 0 ? 10 * kMinute : kNever);
      case Fault::kPowerOff:
      case Fault::kPartition:
        cut_off(cause.agent, cause.fault == Fault::kPowerOff);
        return fell_the_others(plan, cause, pick(2) == 0 ? Symptom::Kind::kPeerGone : Symptom::Kind::kTimeout,
                               pick(kMinute));
      case Fault::kCtrlC:
        return perform(controller_.on_stop_signal(SIGINT, now_));
      default:
        return;
    }
  });
}

void Cluster::fell_the_others(const Plan& plan, const Injection& cause, Symptom::Kind symptom, Milliseconds delay) {
  for (int rank = 0; rank < plan.world_size; ++rank) {
    if (rank == cause.rank || pick(3) == 0) continue;
    const int agent = plan.node_of(rank).agent;
    after(delay + pick(200), [this, agent, rank, symptom, attempt = agents_[cause.agent].attempt] {
      if (agents_[agent].attempt == attempt) exit(agent, {.rank = rank, .code = 1, .symptom = {symptom}});
    });
  }
}

// In a partition that works one way, a node notices only after its parent has, and its children after it.
void Cluster::cut_off(int agent, bool powers_off) {
  const int end = agents_[agent].direct ? agent + 1 : agents_[agent].end;
  const int depth = agents_[agent].direct ? 1 : agents_[agent].depth;
  const Milliseconds noticed = kNodeTimeout + pick(kNoticing - kNodeTimeout);
  for (int below = agent; below < end; ++below) {
    Agent& node = agents_[below];
    if (below != agent && (node.direct || !node.linked)) continue;
    node.linked = node.missed = false;
    ++node.epoch;
    const Milliseconds death =
        below == agent && powers_off ? 0 : noticed + pick((below == agent ? 1 : depth) * kNoticing);
    node.reachable_from = now_ + (below != agent ? death : powers_off ? kNever : death + pick(kMinute));
    after(death, [this, below] { alive_ranks_ -= static_cast<int>(std::exchange(agents_[below].ranks, {}).size()); });
  }
  after(noticed, [this, agent, end, depth] {
    for (int below = agent; below < end; ++below) agents_[below].missed = true;
    perform(controller_.on_message({agent, Lost{"silence", end, depth}}, now_));
    check_done();
  });
}

void Cluster::call_back(int agent) {
  after(std::max<Milliseconds>(agents_[agent].reachable_from - now_, 0) + 1 + pick(kSecond), [this, agent] {
    Agent& node = agents_[agent];
    if (std::exchange(node.linked, true)) return;
    node.direct = node.stopping = true;
    report(agent, Returned{});
  });
}

void Cluster::check_done() {
  const auto is_done = [](const Agent& agent) { return agent.finished || (!agent.linked && agent.missed); };
  if (conclusions_ == 0 && std::all_of(agents_.begin(), agents_.end(), is_done))
    perform(controller_.on_branches_done(now_));
}

}  // namespace dlrun::sim
