#include "cluster.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"
#include "protocol/packing.hpp"

namespace dlrun::sim {
namespace {

constexpr Milliseconds kNodeTimeout = 30 * kSecond;

JobSettings make_settings(int nodes, const Recovery& recovery, const std::vector<Fault>& faults,
                          const Options& options) {
  JobSettings made{.shape = {.workers_per_node = Cluster::kWorkers}, .job = {.recovery = recovery}, .nodes = nodes};
  made.under_slurm = std::ranges::count(faults, Fault::kCancel) > 0;
  made.timeouts = {.node = kNodeTimeout,
                   .hang = 20 * kMinute,
                   .stall_warning = 0,
                   .rejoin = recovery.max_restarts > 0 ? 10 * kMinute : 0};
  made.has_successors = options.has_successors && recovery.max_restarts > 0;
  made.may_move = options.has_successors && options.head_host == kLaptop;
  made.head_host = options.head_host == kLaptop ? "laptop" : format("n{}", options.head_host);
  for (int node = 0; node < nodes + recovery.spares; ++node) made.hosts.push_back({format("n{}", node)});
  return made;
}

}  // namespace

unsigned schedules(unsigned all) {
  const char* percent = std::getenv("DLRUN_SIM_PERCENT");
  return percent == nullptr ? all : all * std::stoul(percent) / 100;
}

Cluster::Cluster(unsigned seed, int nodes, Recovery recovery, std::vector<Fault> faults, Options chosen)
    : options(chosen),
      clock(seed),
      faults_(std::move(faults)),
      settings_(make_settings(nodes, recovery, faults_, options)) {
  heads_.emplace_back(*this, options.head_host, settings_, Branch{0, nodes + recovery.spares}, options.fan_out);
  const bool endures = recovery.max_restarts > 0 && !settings_.under_slurm && clock.pick(2) == 0;
  for (int agent = 0; agent < nodes + recovery.spares; ++agent)
    machines_.emplace_back(
        *this, agent, AgentCore::Setup{settings_.timeouts.start + 5 * kSecond, true, settings_.under_slurm, endures});
}

void Cluster::run() {
  heads_.front().begin();
  for (int agent = 0; agent < std::ssize(machines_); ++agent) log_in(agent);
  while (clock.now() < 100 * kHour && clock.run_next()) {
  }
  if (std::ranges::any_of(heads_, &SimulatedHead::is_alive)) FAIL("the job does not end");
  for (const auto& machine : machines_) {
    if (machine.runs_agent() || !machine.ranks.empty()) FAIL("an agent or a rank outlives the job");
  }
}

void Cluster::after(Milliseconds delay, std::function<void()> event) {
  clock.after(delay, [this, happen = std::move(event)] {
    if (heads_.front().is_alive()) happen();
  });
}

void Cluster::on_rank_start(std::int64_t term, int number) {
  const std::pair attempt(term, number);
  if (number > settings_.job.recovery.max_restarts) FAIL("the job has more restarts than it may");
  if (alive_ranks_ > 0 && alive_attempt_ != attempt) FAIL("two attempts run at once");
  if (attempt < alive_attempt_) FAIL("a rank of an earlier attempt starts");
  alive_attempt_ = attempt;
  ++alive_ranks_;
  ++started_ranks;
}

void Cluster::on_rank_end(bool was_killed) {
  --alive_ranks_;
  killed_ranks += was_killed ? 1 : 0;
  last_rank_time = clock.now();
}

void Cluster::log_in(int agent) {
  if (is(agent, BadHost::kRefusesLogin) || is(agent, BadHost::kBlackHole)) {
    // TCP gives up after about two minutes, and an sshd that stalls never does.
    if (is(agent, BadHost::kBlackHole) && clock.pick(2) == 0) return;
    return after(is(agent, BadHost::kRefusesLogin) ? clock.pick(3 * kSecond) : 130 * kSecond,
                 [this, agent] { perform(controller().on_host_failure(agent, {"cannot reach it"}, clock.now())); });
  }
  if (is(agent, BadHost::kDiesIdle)) die_when_idle(agent);
  after(is(agent, BadHost::kSlowLogin) ? clock.pick(90 * kSecond) : clock.pick(200), [this, agent] {
    machines_[agent].start_agent();
    controller().expect_agents(clock.now());
    controller().on_announced(agent, "");
    perform({});
    heads_.front().branches.add_member(agent, {settings_.hosts[agent].name, {static_cast<std::uint64_t>(agent)}});
  });
}

// Just before a failure or the end is the worst moment.
void Cluster::die_when_idle(int agent) {
  after(clock.pick(2) == 0 ? 5 * kSecond + clock.pick(kMinute) : options.run_time - clock.pick(10 * kSecond),
        [this, agent] {
          const Attempt& attempt = controller().attempt();
          SimulatedNode& machine = machines_[agent];
          if (attempt.has_launched() && !attempt.has_ended() && !attempt.depends_on(agent) && machine.is_adopted() &&
              !machine.has_children())
            power_off(agent);
        });
}

Milliseconds Cluster::reachable_from(int one_host, int other_host) const {
  Milliseconds time = 0;
  for (const auto& [side, until] : partitions_) {
    if (side.contains(one_host) != side.contains(other_host)) time = std::max(time, until);
  }
  return time;
}

void Cluster::cut_off(std::set<int> side, Milliseconds time, bool inbound, bool outbound) {
  for (const Wire& wire : wires_) {
    auto inner = wire.near.lock();
    auto outer = wire.far.lock();
    if (side.contains(wire.caller) == side.contains(wire.callee) || !inner || !outer) continue;
    if (side.contains(wire.callee)) std::swap(inner, outer);
    if (outbound) inner->mute();
    if (inbound) outer->mute();
    inner->is_on_lossy_path = outer->is_on_lossy_path =
        (inbound && outbound && options.has_successors) || clock.pick(2) == 0;
  }
  partitions_.push_back({std::move(side), clock.now() + time});
}

void Cluster::power_off(int host) {
  cut_off({host}, kNever);
  for (SimulatedHead& head : heads_) {
    if (head.host == host) head.end();
  }
  if (host != kLaptop) machines_[host].kill_agent();
}

std::shared_ptr<void> Cluster::dial(int caller, const Member& callee, Milliseconds limit, Branches::OnDialled on_done) {
  const auto handler = std::make_shared<Branches::OnDialled>(std::move(on_done));
  const int target = static_cast<int>(callee.contact.id);
  const bool is_reachable = clock.now() >= reachable_from(caller, target);
  clock.after(is_reachable ? 1 + clock.pick(10) : limit, [=, this, call = std::weak_ptr(handler)] {
    const auto answer = call.lock();
    if (!answer) return;
    const auto [near, far] = SimulatedLink::connect(clock);
    if (!is_reachable || clock.now() < reachable_from(caller, target) || !machines_.at(target).accept(far))
      return (*answer)({}, nullptr);
    wires_.push_back({caller, target, near, far});
    (*answer)({}, near);
  });
  return handler;
}

// The file server is on a side of every partition, but has no power to lose.
void Cluster::ask_witness(int host, const std::string& file, Witness mark, std::function<void(Witness)> on_done) {
  Milliseconds time = clock.now();
  for (const auto& [side, until] : partitions_) {
    if (until < kNever && side.contains(host) != side.contains(file_server_)) time = std::max(time, until);
  }
  clock.after(time - clock.now() + clock.pick(50), [=, this, done = std::move(on_done)] {
    const auto [entry, is_new] = witnesses_.try_emplace(file, mark);
    done(is_new ? Witness::kMade : entry->second);
  });
}

void Cluster::start_head(int host, const std::string& inheritance) {
  clock.after(10 + clock.pick(100), [=, this] {
    if (!runs_agent(host)) return;
    JobSettings settings = settings_;
    settings.may_move = false;
    settings.head_host = settings.hosts[host].name;
    heads_.emplace_back(*this, host, settings, Branch(), options.fan_out)
        .inherit(packing::from_bytes<Inheritance>(inheritance).value());
    plan_blow(true);
  });
}

void Cluster::on_launch(SimulatedHead& head, const Launched& launched) {
  if (launched.world.ports.master != 1 + launched.plan.nodes[0].agent) FAIL("rank 0 lacks its port");
  waits.push_back(clock.now() - last_rank_time);
  launch_times.push_back(clock.now());
  if (launch_times.size() == 1) plan_blow(false);
  if (head.term() == 0) inject(launched.world.attempt, launched.plan);
}

void Cluster::on_takeover(const SimulatedHead& head) {
  if (concluding_term_) FAIL("a job that has ended is taken over");
  if (std::exchange(leading_term_, head.term()) >= head.term()) FAIL("a head is elected after its successor");
  if (parse_natural(head.controller.newest_checkpoint()).value_or(0) < confirmed_save)
    FAIL("a successor does not know the newest checkpoint");
  ++takeovers;
}

void Cluster::write_log(const OutputReplicated& piece) {
  if (piece.offset > std::ssize(log)) FAIL("the log has a gap");
  const std::string known = log.substr(piece.offset, piece.bytes.size());
  if (!piece.bytes.starts_with(known)) FAIL("two heads write different logs");
  log += piece.bytes.substr(known.size());
}

void Cluster::on_conclusion(SimulatedHead& head, Conclude end) {
  if (!end.may_go_on_elsewhere && (std::exchange(concluding_term_, head.term()) || head.term() < leading_term_))
    FAIL("a head ends a job that another has");
  if (!end.may_go_on_elsewhere || !concluding_term_) conclusion = std::move(end);
  waits.push_back(clock.now() - last_rank_time);
  end_head(head, true);
}

// The ssh sessions or the srun end with the first head, as far as the nodes can hear that.
void Cluster::end_head(SimulatedHead& head, bool dismisses) {
  head.end();
  for (int agent = 0; &head == &heads_.front() && agent < std::ssize(machines_); ++agent) {
    if (reachable_from(head.host, agent) <= clock.now())
      clock.after(clock.pick(100), [=, this] { machines_[agent].end_starter(dismisses); });
  }
}

void Cluster::on_head_exit(int host) {
  if (host != kLaptop) clock.after(1, [=, this] { machines_[host].on_head_exit(); });
}

void Cluster::plan_blow(bool has_successor) {
  if (is_blow_due_ || blows.empty() || (blows.front().awaits_successor && !has_successor)) return;
  is_blow_due_ = true;
  clock.after(blows.front().delay, [this] {
    deal_blow(blows.front().fault);
    blows.pop_front();
    is_blow_due_ = false;
    plan_blow(false);
  });
}

void Cluster::deal_blow(HeadFault fault) {
  const auto alive = std::find_if(heads_.rbegin(), heads_.rend(), std::mem_fn(&SimulatedHead::is_alive));
  SimulatedHead& head = alive == heads_.rend() ? heads_.back() : *alive;
  const int node = clock.pick(std::ssize(machines_));
  last_blow_time = clock.now();
  file_server_ = clock.pick(2) == 0 ? head.host : node;
  switch (fault) {
    case HeadFault::kPowerOff:
      return power_off(head.host);
    case HeadFault::kKilled:
      return end_head(head, false);
    case HeadFault::kCutOff: {
      std::set<int> side{head.host};
      for (int count = clock.pick(std::ssize(machines_)); count > 0; --count)
        side.insert(clock.pick(std::ssize(machines_)));
      const int ways = clock.pick(4);
      return cut_off(std::move(side), clock.pick(4 * kMinute), ways != 1, ways != 2);
    }
    case HeadFault::kDetach:
      return head.is_alive() && head.term() == 0 ? head.detach() : void();
    case HeadFault::kAnyNode:
      return clock.pick(2) == 0 ? power_off(node) : cut_off({node}, clock.pick(2 * kMinute));
  }
}

void Cluster::inject(int attempt, const Plan& plan) {
  is_stalled = false;
  if (attempt >= std::ssize(faults_)) return;
  const int rank = clock.pick(plan.world_size);
  const Injection cause{faults_[attempt], plan.node_of(rank).agent, rank};
  // Nodes also fail while the workers are still being started.
  const bool is_early = cause.fault >= Fault::kPowerOff && clock.pick(3) == 0;
  after(is_early ? clock.pick(50) : 2 * kSecond + clock.pick(kMinute), [this, attempt, plan, cause] {
    if (controller().attempt().number() != attempt || controller().attempt().has_ended()) return;
    (injected[attempt] = cause).time = clock.now();
    strike(attempt, plan, cause);
  });
}

void Cluster::strike(int attempt, const Plan& plan, const Injection& cause) {
  SimulatedNode& machine = machines_[cause.agent];
  const auto die_after = [&](Milliseconds delay, const Exited& exited) {
    clock.after(delay, [&machine, exited, attempt] { machine.exit_rank(attempt, exited); });
  };
  const auto fell = [&](Symptom::Kind symptom, Milliseconds delay) {
    fell_the_others(attempt, plan, cause.rank, symptom, delay);
  };
  const Symptom raised{Symptom::Kind::kException, {"ValueError"}};
  switch (cause.fault) {
    case Fault::kNone:
      return;
    case Fault::kExit:
    case Fault::kSegfault:
      die_after(clock.pick(300), cause.fault == Fault::kExit ? Exited{cause.rank, 7} : Exited{cause.rank, 0, SIGSEGV});
      return fell(Symptom::Kind::kPeerGone, 0);
    case Fault::kSlowRaise:
      if (machine.ranks.contains(cause.rank)) machine.ranks.at(cause.rank).symptom = raised.kind;
      die_after(clock.pick(10 * kSecond), {.rank = cause.rank, .code = 1, .symptom = raised});
      return fell(Symptom::Kind::kPeerGone, 0);
    case Fault::kFreeze:
      if (machine.ranks.contains(cause.rank)) machine.ranks.at(cause.rank).state = RankState::kStopped;
      [[fallthrough]];
    case Fault::kSilentHang:
      is_stalled = true;
      return fell(Symptom::Kind::kTimeout, clock.pick(2) == 0 ? 10 * kMinute : kNever);
    case Fault::kPowerOff:
    case Fault::kPartition:
      if (cause.fault == Fault::kPowerOff) {
        power_off(cause.agent);
      } else {
        const int ways = clock.pick(3);
        cut_off({cause.agent}, clock.pick(2 * kMinute), ways != 1, ways != 2);
      }
      return fell(clock.pick(2) == 0 ? Symptom::Kind::kPeerGone : Symptom::Kind::kTimeout, clock.pick(kMinute));
    case Fault::kAgentKilled:
    case Fault::kWatchdogKilled:
      cause.fault == Fault::kAgentKilled ? machine.kill_agent() : machine.kill_watchdog();
      return fell(Symptom::Kind::kPeerGone, 0);
    case Fault::kCtrlC:
      return perform(controller().on_stop_signal(SIGINT, clock.now()));
    case Fault::kCancel:
      for (auto& other : machines_) clock.after(clock.pick(300), [&other] { other.terminate_step(); });
      return after(clock.pick(2) == 0 ? clock.pick(300) : clock.pick(20 * kSecond),
                   [this] { end_head(heads_.front(), false); });
    case Fault::kHeadKilled:
      return end_head(heads_.front(), false);
  }
}

void Cluster::fell_the_others(int attempt, const Plan& plan, int culprit, Symptom::Kind symptom, Milliseconds delay) {
  for (int rank = 0; rank < plan.world_size; ++rank) {
    if (rank == culprit || clock.pick(3) == 0 || delay == kNever) continue;
    clock.after(delay + clock.pick(200), [&machine = machines_[plan.node_of(rank).agent], rank, symptom, attempt] {
      machine.exit_rank(attempt, {.rank = rank, .code = 1, .symptom = {symptom}});
    });
  }
}

}  // namespace dlrun::sim
