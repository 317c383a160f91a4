#include "head.hpp"

#include <doctest/doctest.h>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "cluster.hpp"

namespace dlrun::sim {

SimulatedHead::SimulatedHead(Cluster& cluster, int own_host, JobSettings settings, Branch agents, int fan_out)
    : host(own_host),
      controller(settings, {}, [this](int agent) { return branches.unconfirmed(agent); }),
      branches(first_branches(agents, settings.nodes, fan_out), fan_out, settings.timeouts, "",
               {.on_report = [this](const ReportEnvelope& report) { on_report(report); },
                .on_branch_done =
                    [this] {
                      if (is_alive_ && branches.all_done()) perform(controller.on_branches_done(clock_.now()));
                    },
                .has_room = [] { return true; },
                .dial = std::bind_front(&Cluster::dial, &cluster, own_host),
                .lease_age = [this] { return controller.replicator().lease_age(clock_.now()); },
                .head_state = [this] { return controller.replicator().head_state(keeps_attempt_); }}),
      cluster_(cluster),
      clock_(cluster.clock),
      timeouts_(settings.timeouts),
      alarm_(clock_, [this] { perform(controller.on_time(clock_.now())); }) {}

void SimulatedHead::after(Milliseconds delay, std::function<void()> event) {
  clock_.after(delay, [this, happen = std::move(event)] {
    if (is_alive_) happen();
  });
}

void SimulatedHead::begin() {
  Actions first = controller.begin(clock_.now());
  controller.expect_agents(clock_.now());
  perform(std::move(first));
}

void SimulatedHead::inherit(Inheritance inheritance) {
  keeps_attempt_ = inheritance.attempt.has_value();
  Actions first = controller.inherit(std::move(inheritance), clock_.now());
  if (!keeps_attempt_) return perform(std::move(first));
  std::erase_if(first, [](const Action& it) { return std::holds_alternative<Launched>(it); });
  const auto members = controller.linked_members();
  for (const CallBack& call : members) {
    calls_[call.agent] = cluster_.dial(host, call.member, 2 * kSecond, [=, this](const auto&, auto link) {
      if (!link) return end();
      answered_[call.agent] = std::move(link);
      if (answered_.size() < members.size()) return;
      for (const CallBack& member : members) attach(member, answered_.at(member.agent));
      keeps_attempt_ = false;
      ++cluster_.moves;
      perform(first);
      make_witness_folder();
    });
  }
}

void SimulatedHead::detach() { perform(controller.detach("", clock_.now())); }

void SimulatedHead::attach(const CallBack& call, std::shared_ptr<AbstractLink> link) {
  branches.add_child(call.agent);
  branches.attach(call.agent, call.member, std::move(link));
}

void SimulatedHead::make_witness_folder() {
  after(clock_.pick(100), [this] {
    Replicator& replicator = controller.replicator();
    if (cluster_.options.shares_directory && host != kLaptop && !replicator.has_witness_folder())
      replicator.set_witness_folder(format("witness-{}", term()));
    perform(controller.on_time(clock_.now()));
  });
}

void SimulatedHead::on_report(const ReportEnvelope& report) {
  if (const auto* output = std::get_if<Output>(&report.message)) {
    Replicator& replicator = controller.replicator();
    if (!replicator.is_detached()) return;
    if (replicator.note_output(report.agent, output->sequence)) replicator.append_output(output->bytes);
    return perform(controller.on_replicator_change(clock_.now()));
  }
  const bool is_of_attempt =
      std::holds_alternative<Exited>(report.message) || std::holds_alternative<Ready>(report.message) ||
      std::holds_alternative<Refused>(report.message) || std::holds_alternative<Probed>(report.message) ||
      std::holds_alternative<Inspected>(report.message) || std::holds_alternative<LeaseExpired>(report.message) ||
      std::holds_alternative<Cleared>(report.message);
  if (timeouts_.rejoin > 0 && is_of_attempt) recorded_.push_back(report);
  cluster_.returns += std::holds_alternative<Returned>(report.message) ? 1 : 0;
  perform(controller.on_message(report, clock_.now()));
  if (recorded_.empty() || !is_alive_ || cluster_.options.has_successors) return;
  ReportEnvelope old = recorded_[clock_.pick(std::ssize(recorded_))];
  if (old.attempt == controller.attempt().number()) return;
  if (auto* exited = std::get_if<Exited>(&old.message)) *exited = {exited->rank, Cluster::kReplayedStatus};
  if (!controller.on_message(old, clock_.now()).empty()) FAIL("a message of an old attempt was acted on");
}

void SimulatedHead::perform(Actions actions) {
  if (!is_alive_ && !actions.empty()) FAIL("the head acts after its end");
  bool has_hung_up = false;
  for (auto& action : actions) {
    std::visit(Overloaded{
                   [&](const OrderEnvelope& order) { branches.send(order); },
                   [&](const Say& say) { cluster_.said.push_back(say.text); },
                   [&](const Launched& launched) {
                     cluster_.on_launch(*this, launched);
                     make_witness_folder();
                   },
                   [&](const Bypass& order) { branches.bypass(order.agent); },
                   [&](const HangUp& order) {
                     branches.hang_up(order.agents);
                     has_hung_up = true;
                   },
                   [&](const CallBack& call) { call_back(call, clock_.now() + timeouts_.rejoin); },
                   [&](const OutputReplicated& piece) { cluster_.write_log(piece); },
                   [&](const AskWitness& order) {
                     cluster_.ask_witness(host, order.file, Witness::kFoundHeads, [this](Witness witness) {
                       if (!is_alive_) return;
                       controller.replicator().on_witness(witness);
                       perform(controller.on_replicator_change(clock_.now()));
                     });
                   },
                   [&](const TookOver&) { cluster_.on_takeover(*this); },
                   [&](const Resign&) { cluster_.end_head(*this, false); },
                   [&](Conclude& conclusion) { cluster_.on_conclusion(*this, std::move(conclusion)); },
                   [](const auto&) {},
               },
               action);
  }
  alarm_.set(is_alive_ ? controller.deadline() : std::nullopt);
  if (is_alive_ && has_hung_up && branches.all_done()) perform(controller.on_branches_done(clock_.now()));
}

// The real head calls twice a second. This waits until that can succeed.
void SimulatedHead::call_back(const CallBack& call, Milliseconds until) {
  const Milliseconds now = clock_.now();
  const Milliseconds time = std::max({now, cluster_.reachable_from(host, call.agent), last_calls_[call.agent] + 500});
  if (time > until || !cluster_.runs_agent(call.agent)) return;
  last_calls_[call.agent] = time;
  after(time - now + (time > now ? clock_.pick(500) : 0), [=, this] {
    calls_[call.agent] = cluster_.dial(host, call.member, 2 * kSecond, [=, this](const auto&, auto link) {
      link ? attach(call, std::move(link)) : call_back(call, until);
    });
  });
}

void SimulatedHead::end() {
  if (!std::exchange(is_alive_, false)) return;
  alarm_.set(std::nullopt);
  calls_.clear();
  branches.close();
  for (const auto& [agent, link] : answered_) link->close();
  cluster_.on_head_exit(host);
}

}  // namespace dlrun::sim
