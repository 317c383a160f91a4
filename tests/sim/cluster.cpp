#include "cluster.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/format.hpp"
#include "base/overloaded.hpp"

namespace dlrun::sim {
namespace {

constexpr Milliseconds kNodeTimeout = 30 * kSecond;

JobSettings make_settings(int nodes, const Recovery& recovery, const std::vector<Fault>& faults) {
  JobSettings made{.shape = {.workers_per_node = Cluster::kWorkers}, .job = {.recovery = recovery}, .nodes = nodes};
  made.under_slurm = std::ranges::count(faults, Fault::kCancel) > 0;
  made.timeouts = {
      .node = kNodeTimeout, .hang = 20 * kMinute, .stall_warning = 0, .rejoin = recovery.max_restarts > 0 ? kHour : 0};
  for (int node = 0; node < nodes + recovery.spares; ++node) made.hosts.push_back({format("n{}", node)});
  return made;
}

}  // namespace

unsigned schedules(unsigned all) {
  const char* most = std::getenv("DLRUN_SIM_SCHEDULES");
  return most == nullptr ? all : std::min<unsigned>(all, std::stoul(most));
}

Cluster::Cluster(unsigned seed, int nodes, Recovery recovery, std::vector<Fault> faults, int fan_out)
    : clock(seed),
      faults_(std::move(faults)),
      settings_(make_settings(nodes, recovery, faults_)),
      controller_(settings_),
      alarm_(clock, [this] { perform(controller_.on_time(clock.now())); }),
      branches_(first_branches({0, nodes + recovery.spares}, nodes, fan_out), fan_out, settings_.timeouts, "",
                {.on_report = [this](const ReportEnvelope& report) { on_report(report); },
                 .on_branch_done =
                     [this] {
                       if (branches_.all_done()) perform(controller_.on_branches_done(clock.now()));
                     },
                 .has_room = [] { return true; },
                 .dial = std::bind_front(&Cluster::dial, this, nullptr)}) {
  const bool endures = recovery.max_restarts > 0 && !settings_.under_slurm && clock.pick(2) == 0;
  for (int agent = 0; agent < nodes + recovery.spares; ++agent)
    machines_.emplace_back(
        *this, agent, AgentCore::Setup{settings_.timeouts.start + 5 * kSecond, true, settings_.under_slurm, endures});
}

void Cluster::run() {
  Actions first = controller_.begin(clock.now());
  controller_.expect_agents(clock.now());
  perform(std::move(first));
  for (int agent = 0; agent < std::ssize(machines_); ++agent) log_in(agent);
  while (clock.now() < 100 * kHour && clock.run_next()) {
  }
  if (has_head_) FAIL("the job does not end");
  for (const auto& machine : machines_) {
    if (machine.runs_agent() || !machine.ranks.empty()) FAIL("an agent or a rank outlives the job");
  }
}

void Cluster::after(Milliseconds delay, std::function<void()> event) {
  clock.after(delay, [this, happen = std::move(event)] {
    if (has_head_) happen();
  });
}

void Cluster::on_rank_start(int attempt) {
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
                 [this, agent] { perform(controller_.on_host_failure(agent, {"cannot reach it"}, clock.now())); });
  }
  if (is(agent, BadHost::kDiesIdle)) die_when_idle(agent);
  after(is(agent, BadHost::kSlowLogin) ? clock.pick(90 * kSecond) : clock.pick(200), [this, agent] {
    machines_[agent].start_agent();
    controller_.expect_agents(clock.now());
    controller_.on_announced(agent, "");
    alarm_.set(controller_.deadline());
    branches_.add_member(agent, {settings_.hosts[agent].name, {static_cast<std::uint64_t>(agent)}});
  });
}

// Just before a failure or the end is the worst moment.
void Cluster::die_when_idle(int agent) {
  after(clock.pick(2) == 0 ? 5 * kSecond + clock.pick(kMinute) : kRunTime - clock.pick(10 * kSecond), [this, agent] {
    const Attempt& attempt = controller_.attempt();
    SimulatedNode& machine = machines_[agent];
    if (attempt.has_launched() && !attempt.has_ended() && !attempt.depends_on(agent) && !machine.links.empty() &&
        !machine.has_children())
      machine.power_off();
  });
}

std::shared_ptr<void> Cluster::dial(SimulatedNode* caller, const Member& callee, Milliseconds limit,
                                    Branches::OnDialled on_done) {
  const auto handler = std::make_shared<Branches::OnDialled>(std::move(on_done));
  SimulatedNode& target = machines_.at(callee.contact.id);
  const bool is_reachable =
      clock.now() >= std::max(target.reachable_from, caller == nullptr ? 0 : caller->reachable_from);
  clock.after(is_reachable ? 1 + clock.pick(10) : limit, [=, this, &target, call = std::weak_ptr(handler)] {
    const auto answer = call.lock();
    if (!answer || (caller != nullptr && !caller->runs_agent())) return;
    const auto [near, far] = SimulatedLink::connect(clock);
    if (!is_reachable || clock.now() < target.reachable_from || !target.accept(far)) return (*answer)({}, nullptr);
    (caller == nullptr ? links_ : caller->links).push_back(near);
    (*answer)({}, near);
  });
  return handler;
}

void Cluster::on_report(const ReportEnvelope& report) {
  const bool is_of_tree = std::holds_alternative<Returned>(report.message) ||
                          std::holds_alternative<Lost>(report.message) ||
                          std::holds_alternative<Interrupted>(report.message);
  if (settings_.job.recovery.max_restarts > 0 && !is_of_tree) recorded_.push_back(report);
  returns += std::holds_alternative<Returned>(report.message) ? 1 : 0;
  perform(controller_.on_message(report, clock.now()));
  if (recorded_.empty() || !has_head_) return;
  ReportEnvelope old = recorded_[clock.pick(std::ssize(recorded_))];
  if (old.attempt == controller_.attempt().number()) return;
  if (auto* exited = std::get_if<Exited>(&old.message)) *exited = {exited->rank, kReplayedStatus};
  if (!controller_.on_message(old, clock.now()).empty()) FAIL("a message of an old attempt was acted on");
}

void Cluster::perform(Actions actions) {
  if (!has_head_ && !actions.empty()) FAIL("the head acts after its end");
  bool has_hung_up = false;
  for (auto& action : actions) {
    std::visit(Overloaded{
                   [&](const OrderEnvelope& order) { branches_.send(order); },
                   [&](const Say& say) { said.push_back(say.text); },
                   [&](const Launched& launched) {
                     if (launched.world.ports.master != 1 + launched.plan.nodes[0].agent) FAIL("rank 0 lacks its port");
                     waits.push_back(clock.now() - last_rank_time);
                     inject(launched.world.attempt, launched.plan);
                   },
                   [](const StoreTrainings&) {},
                   [](const Milestone&) {},
                   [&](const Bypass& order) { branches_.bypass(order.agent); },
                   [&](const HangUp& order) {
                     branches_.hang_up(order.agents);
                     has_hung_up = true;
                   },
                   [&](const CallBack& call) { call_back(call, clock.now() + settings_.timeouts.rejoin); },
                   [&](Conclude& end) {
                     conclusion = std::move(end);
                     waits.push_back(clock.now() - last_rank_time);
                     end_head(true);
                   },
               },
               action);
  }
  alarm_.set(has_head_ ? controller_.deadline() : std::nullopt);
  if (has_head_ && has_hung_up && branches_.all_done()) perform(controller_.on_branches_done(clock.now()));
}

// The real head calls twice a second. This waits until that can succeed.
void Cluster::call_back(const CallBack& call, Milliseconds until) {
  const Milliseconds wait = std::max<Milliseconds>(machines_[call.agent].reachable_from - clock.now(), 0);
  if (clock.now() + wait > until) return;
  after(wait + clock.pick(500), [this, call] {
    const Member member{call.member.name, {static_cast<std::uint64_t>(call.agent)}};
    calls_[call.agent] = dial(nullptr, member, 2 * kSecond, [this, agent = call.agent, member](const auto&, auto link) {
      if (!link) return;
      branches_.add_child(agent);
      branches_.attach(agent, member, std::move(link));
    });
  });
}

// The ssh sessions or the srun end with it, as far as the nodes can hear that.
void Cluster::end_head(bool dismisses) {
  has_head_ = false;
  alarm_.set(std::nullopt);
  calls_.clear();
  branches_.close();
  for (auto& machine : machines_) {
    if (machine.reachable_from <= clock.now())
      clock.after(clock.pick(100), [&machine, dismisses] { machine.end_starter(dismisses); });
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
    if (controller_.attempt().number() != attempt || controller_.attempt().has_ended()) return;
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
        machine.power_off();
      } else {
        const int ways = clock.pick(3);
        machine.cut_links(ways != 1, ways != 2);
        machine.reachable_from = clock.now() + clock.pick(2 * kMinute);
      }
      return fell(clock.pick(2) == 0 ? Symptom::Kind::kPeerGone : Symptom::Kind::kTimeout, clock.pick(kMinute));
    case Fault::kAgentKilled:
    case Fault::kWatchdogKilled:
      cause.fault == Fault::kAgentKilled ? machine.kill_agent() : machine.kill_watchdog();
      return fell(Symptom::Kind::kPeerGone, 0);
    case Fault::kCtrlC:
      return perform(controller_.on_stop_signal(SIGINT, clock.now()));
    case Fault::kCancel:
      for (auto& other : machines_) clock.after(clock.pick(300), [&other] { other.terminate_step(); });
      return after(clock.pick(2) == 0 ? clock.pick(300) : clock.pick(20 * kSecond), [this] { end_head(false); });
    case Fault::kHeadKilled:
      return end_head(false);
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
