#include "agent/agent.hpp"

#include <csignal>

#include "os/descendants.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kWaitForSlurm = 500;

}  // namespace

Agent::Place::Place(Agent& agent, const std::shared_ptr<Link>& link, const Adopt& adoption)
    : index(adoption.head),
      uplink(link),
      branches(index + 1, index + static_cast<int>(adoption.members.size()), adoption.fan_out, adoption.timeouts,
               {.on_message = [this](Envelope envelope) { uplink.send(std::move(envelope)); },
                .on_branch_done = [&agent] { agent.finish_when_done(); },
                .has_room = [this] { return uplink.has_room(); }}),
      node(index, {adoption.members.at(0).name, agent.contact_}, adoption.timeouts, agent.scratch_,
           {.report = [&agent](Message message) { agent.report(std::move(message)); },
            .has_room = [this] { return uplink.has_room(); },
            .on_progress = [&agent] { agent.finish_when_done(); }}) {
  const auto member = [&](int other) { return adoption.members.begin() + (other - index); };
  for (int head = index + 1; member(head) != adoption.members.end(); head = branches.branch_of(head).end) {
    branches.dial(head, {member(head), member(branches.branch_of(head).end)}, agent.secret_);
  }
}

Agent::Agent(Setup setup, ScratchSpace& scratch)
    : scratch_(scratch),
      secret_(setup.bootstrap.secret),
      contact_(std::move(setup.contact)),
      ward_(std::move(setup.lifeline), {.on_forwarded_signal = [this](int signal) { on_signal(signal); },
                                        .on_own_signal = [this](ReceivedSignal signal) { on_own_signal(signal); },
                                        .on_guard_gone =
                                            [this] {
                                              report(Lost{"dlrun's process there was killed"});
                                              leave();
                                            }}),
      patience_([this] { leave(); }),
      stdio_(std::move(setup.stdio)),
      slurm_task_(setup.slurm_task) {
  patience_.start(setup.bootstrap.patience);
  if (setup.listener) {
    listener_.emplace(std::move(setup.listener), secret_, contact_.id,
                      [this](const auto& link, const Envelope& envelope) { on_first_message(link, envelope); });
  }
  if (stdio_) {
    stdio_->set_handlers({.on_message = [this](const Envelope& envelope) { on_first_message(stdio_, envelope); },
                          .on_broken = [this](const std::string&) { leave(); }});
  } else {
    starter_ = Watch(std::move(setup.starter), [this] { on_parent_gone(); });
    starter_.want({.read = true});
  }
}

void Agent::give_up_claim() {
  if (place_) place_->node.give_up_claim();
}

void Agent::on_first_message(const std::shared_ptr<Link>& link, const Envelope& envelope) {
  const auto* adoption = std::get_if<Adopt>(&envelope.message);
  if (adoption == nullptr || place_) return link->close();
  patience_.stop();
  link->set_handlers({.on_message = [this](Envelope order) { on_order(std::move(order)); },
                      .on_broken = [this](const std::string&) { on_parent_gone(); }});
  link->keep_alive(adoption->timeouts.node);
  place_ = std::make_unique<Place>(*this, link, *adoption);
}

void Agent::on_order(Envelope envelope) {
  if (envelope.agent != place_->index) place_->branches.send(envelope);
  if (envelope.agent != place_->index && envelope.agent != kEveryAgent) return;

  if (const auto* credit = std::get_if<Credit>(&envelope.message)) {
    place_->uplink.add_credit(credit->bytes);
    place_->branches.grant_credit();
    place_->node.resume_output();
  } else if (const auto* request = std::get_if<Probe>(&envelope.message)) {
    probe(*request);
  } else {
    // The tree stands and the network is chosen, so a running job has no port open to strangers.
    if (std::holds_alternative<World>(envelope.message)) listener_.reset();
    place_->node.obey(std::move(envelope.message));
  }
}

void Agent::probe(const Probe& probe) {
  probe_ = std::make_unique<Dial>(probe.target, secret_, probe.limit, probe.settle,
                                  [this, round = probe.round](std::vector<Route> routes, const auto&) {
                                    report(Probed{round, std::move(routes)});
                                  });
}

// Slurm signals either its task alone, which is the guard, or every process of the step, workers included.
void Agent::on_own_signal(ReceivedSignal signal) {
  if (place_ && signal.number == SIGTERM && process_name(signal.sender) == "slurmstepd") place_->node.note_signalled();
  on_signal(signal.number);
}

void Agent::on_signal(int signal) {
  const bool stops = signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
  if (!place_) return stops ? leave() : void();
  if (stops) report(Interrupted{signal});
  if (signal == SIGCHLD) place_->node.reap();
  if (signal == SIGTERM) terminated_ = true;
  if (signal == SIGTERM && orphaned_) stop_alone();
}

// When a job is cancelled, its batch script dies of SIGTERM, and Slurm may kill the launcher with it. The step's own
// SIGTERM comes just before or just after.
void Agent::on_parent_gone() {
  if (!slurm_task_ || !place_ || finished_) return leave();
  orphaned_ = true;
  starter_ = {};
  place_->uplink.abandon();
  place_->branches.close();
  place_->node.resume_output();
  patience_.start(kWaitForSlurm);
  if (terminated_) stop_alone();
}

void Agent::stop_alone() {
  patience_.stop();
  place_->node.obey(Stop{});
  finish_when_done();
}

void Agent::report(Message message) {
  if (place_) place_->uplink.send({place_->index, std::move(message)});
}

// The parent closes the link in answer. Closing it here could reset the connection and lose the last output.
void Agent::finish_when_done() {
  if (orphaned_ && place_->node.is_finished()) return leave();
  if (finished_ || !place_->node.is_finished() || !place_->branches.all_done() || !place_->uplink.has_room()) return;
  finished_ = true;
  report(Finished{});
}

void Agent::leave() {
  if (place_) place_->branches.close();
  stop_event_loop();
}

}  // namespace dlrun
