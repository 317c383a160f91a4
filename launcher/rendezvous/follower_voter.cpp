#include "rendezvous/follower_voter.hpp"

#include <unistd.h>

#include "agent/witness.hpp"
#include "os/sockets.hpp"
#include "os/spawn.hpp"
#include "protocol/packing.hpp"

namespace dlrun {

FollowerVoter::FollowerVoter(const Launch& launch, JoinAccepted welcome)
    : launch_(launch),
      welcome_(std::move(welcome)),
      successor_({.now = monotonic_now,
                  .dial = dial_member,
                  .ask_witness = std::bind_front(&FollowerVoter::ask_witness, this),
                  .start_head = std::bind_front(&FollowerVoter::start_leader, this)}) {
  BoundSocket bound = listen_on_free_port(Reach::kEverywhere);
  contact_ = own_contact(launch.rendezvous->self.id, bound.port, launch.settings.interfaces);
  listener_.emplace(std::move(bound.socket), as_secret(welcome_.secret), contact_.id,
                    std::bind_front(&FollowerVoter::on_caller, this));
}

void FollowerVoter::on_caller(const std::shared_ptr<Link>& link, LinkEnvelope first) {
  if (const auto* poll = std::get_if<Poll>(&first.message))
    link->send({.message = successor_.answer(first.agent, *poll)});
  const auto* adoption = std::get_if<Adopt>(&first.message);
  if (adoption == nullptr || adoption->agent != welcome_.agent) return link->close();
  if (const auto objection = successor_.objection_to(adoption->head)) {
    link->send(ReportEnvelope{adoption->agent, *objection});
    return link->close();
  }
  drop_leader();
  follow(link, *adoption);
  link->keep_alive(node_timeout_);
  // Orders mean nothing until the node has said that it is back.
  link->set_handlers({.on_link_message = [this](LinkEnvelope next) { call_->messages.emplace_back(std::move(next)); }});
  call_ = {link, welcome_, {std::move(first)}, true};
  if (on_call_) on_call_();
}

void FollowerVoter::follow(std::shared_ptr<Link> leader, const Adopt& adoption) {
  leader_ = std::move(leader);
  node_timeout_ = adoption.timeouts.node;
  successor_.follow(adoption);
}

Replicated FollowerVoter::apply(Replicate update) {
  if (update.launch) terms_ = packing::from_bytes<JobTerms>(*update.launch);
  if (terms_ && terms_->is_elected) elected_term_ = successor_.term();
  return successor_.apply(std::move(update));
}

void FollowerVoter::drop_leader() {
  if (!leader_) return;
  successor_.on_head_lost(*leader_);
  std::exchange(leader_, nullptr)->close();
}

void FollowerVoter::on_leader_lost(const std::string& reason) {
  has_leader_hung_up_ = !leader_ || (reason == Link::kClosedByPeer && 2 * leader_->unconfirmed() <= node_timeout_);
  drop_leader();
  // One that has lost its election hangs up too.
  const bool was_killed = has_leader_hung_up_ && elected_term_ == successor_.term();
  // Too few nodes had better wait for a replacement at the endpoint.
  const bool are_too_few = terms_ && terms_->other_nodes < launch_.rendezvous->min_nodes;
  if (was_killed || are_too_few || successor_.is_job_ending()) return;
  successor_.stand();
  timer_.set(successor_.deadline());
}

void FollowerVoter::on_time() {
  successor_.on_time();
  timer_.set(successor_.deadline());
}

// Without a secret the leader may have been anyone, so it does not choose a path outside the output directory.
void FollowerVoter::ask_witness(const std::string& file, std::function<void(Witness)> on_done) {
  const std::string directory = terms_ ? own_job_within(terms_->job, launch_).output.directory : "";
  const bool is_inside = !directory.empty() && file.starts_with(directory) && file.find("/../") == std::string::npos;
  background_.run([=] { return is_inside ? make_witness_file(file, Witness::kFoundVoters) : Witness::kFailed; },
                  std::move(on_done));
}

// As a sibling, it is not swept away with an agent.
void FollowerVoter::start_leader(const Inheritance& inheritance) {
  if (!terms_) return;
  const Descriptor input = make_memory_file();
  write_all(input.get(), pack_handover(launch_, *terms_, inheritance));
  auto lifeline = make_socket_pair();
  const Command command{.path = "/proc/self/exe",
                        .arguments = {"dlrun", std::string(kNextLeaderFlag)},
                        .environment = current_environment(),
                        .is_sibling = true};
  spawn(command, {input.get(), lifeline.second.get(), duplicate(STDERR_FILENO).get()});
  lifelines_.push_back(std::move(lifeline.first));
}

}  // namespace dlrun
