#include "rendezvous/roles.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "os/sockets.hpp"
#include "protocol/packing.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kPauseForPort = 20;

// Leaves out the interfaces that a node's own --iface or --local-addr does not admit.
void narrow_interfaces(ReportEnvelope& report, const InterfaceFilter& filter) {
  auto* ready = std::get_if<Ready>(&report.message);
  if (ready != nullptr) std::erase_if(ready->interfaces, [&](const Interface& it) { return !filter.admits(it); });
}

}  // namespace

Leader::Leader(Head& head, RendezvousServer& server, std::vector<Membership::JoinedNode> nodes,
               InterfaceFilter own_interfaces)
    : head_(head),
      rendezvous_(head.launch().rendezvous.value()),
      server_(server),
      nodes_(std::move(nodes)),
      own_interfaces_(std::move(own_interfaces)),
      job_(head, this) {}

Leader::Leader(Head& head, RendezvousServer& server, int port, Inheritance inheritance)
    : head_(head),
      rendezvous_(head.launch().rendezvous.value()),
      server_(server),
      starter_(inheritance.agent),
      port_(port),
      job_(head, this, std::move(inheritance)) {}

void Leader::begin() {
  const auto say = [this](const std::string& text) { head_.say(Verbosity::kNormal, "turned away: " + text); };
  const auto on_superseded = [this](const std::string& host) {
    job_.handle(ReportEnvelope{0, Superseded{.position = {INT64_MAX}, .head_host = host}});
  };
  server_.set_handlers(
      {.on_change = [this] { attach_late_nodes(); }, .on_rejected = say, .on_superseded = on_superseded});
  for (int agent = 0; agent < std::ssize(nodes_); ++agent) {
    if (!is_own(agent)) welcome(agent);
  }
  job_.begin();
  nodes_.resize(job_.controller().hosts().size());
  // Its own node counts among the voters. That takes a port, but with no address nobody calls it.
  for (int agent = 0; agent < std::ssize(nodes_); ++agent) {
    if (is_own(agent)) job_.handle(ReportEnvelope{agent, ReportsHeld{{.port = rendezvous_.ports[0]}}});
  }
  attach_late_nodes();
}

void Leader::on_took_over() { herald_.emplace(rendezvous_, port_); }

// One that a follower has started leaves the telling to that.
void Leader::on_resigned(const std::string& successor) {
  has_resigned_ = true;
  server_.step_down();
  herald_.reset();
  Error error;
  if (!starter_)
    error = {format("{} has taken over the job", successor), "this node has stopped its ranks, and joins it again"};
  head_.conclude({std::move(error)}, false);
}

// The leader's own node never votes for another, and so needs no Replica.
void Leader::replicate(int agent, Replicate update, std::vector<OrderEnvelope>& orders) {
  if (is_own(agent)) {
    own_vote_ = {agent, Replicated{update.position.value()}};
    return voting_.start(0);
  }
  const JobSettings& settings = head_.launch().settings;
  JobTerms terms{shared_part_of(settings.job), settings.shape, settings.timeouts, 0, !starter_ || herald_};
  for (const auto& [other, link] : links_) terms.other_nodes += other != starter_ && link->is_open() ? 1 : 0;
  update.launch = packing::to_bytes(terms);
  update.journal = without_command(update.journal);
  orders.push_back({agent, std::move(update)});
}

// A follower runs its own command line, and without a secret may be anyone. So it is not sent this one, or the
// variables.
void Leader::add_order(OrderEnvelope order, std::vector<OrderEnvelope>& orders) {
  if (auto* update = std::get_if<Replicate>(&order.message)) return replicate(order.agent, std::move(*update), orders);
  hand_port_over(order.message);
  const auto* own = std::get_if<Prepare>(&order.message);
  if (own == nullptr) return orders.push_back(std::move(order));
  Prepare for_followers = *own;
  for_followers.job = shared_part_of(own->job);
  for (int agent = 0; agent < std::ssize(nodes_); ++agent) {
    if (order.agent == kEveryAgent || order.agent == agent)
      orders.push_back({agent, is_own(agent) ? *own : for_followers});
  }
}

// The nodes meet on the master port. The workers have it during an attempt that lacks no node, and the rendezvous
// server has it otherwise.
void Leader::hand_port_over(Order& order) {
  if (!rendezvous_.port_handover) return;
  if (std::holds_alternative<FreePorts>(order)) reopening_.start(0);
  auto* preparation = std::get_if<Prepare>(&order);
  if (preparation == nullptr) return;
  JobSpec& job = preparation->job;
  if (std::ssize(job_.controller().attempt().participants()) < head_.launch().settings.nodes &&
      !job.overrides.contains("MASTER_PORT")) {
    job.frameworks.master_port.reset();
    return reopening_.start(0);
  }
  reopening_.stop();
  server_.stop_listening();
}

void Leader::reopen() {
  if (server_.is_open()) return;
  auto listener = listen_on_port(rendezvous_.ports[0]);
  listener ? server_.listen(std::move(*listener)) : reopening_.start(kPauseForPort);
}

void Leader::attach_late_nodes() {
  const auto nodes = server_.membership().arrange(head_.launch().settings.shape);
  if (!nodes || head_.has_concluded()) return;
  for (const auto& node : *nodes) {
    if (!server_.is_waiting(node.member)) continue;
    const int agent = static_cast<int>(nodes_.size());
    nodes_.push_back(node);
    head_.branches().add_child(agent);
    Actions actions = job_.controller().on_joined(node.host, monotonic_now());
    welcome(agent);
    job_.perform(std::move(actions));
  }
  server_.welcome_other_tasks(
      [this](int signal) { job_.perform(job_.controller().on_stop_signal(signal, monotonic_now())); });
}

void Leader::welcome(int agent) {
  const Membership::JoinedNode& node = nodes_[agent];
  attach(agent, node.host.name, server_.welcome(node.member, {agent, node.pooled, as_string(head_.secret())}));
  job_.controller().on_announced(agent, node.host.name);
}

void Leader::attach(int agent, std::string name, std::shared_ptr<Link> link) {
  links_[agent] = link;
  head_.branches().attach_follower(agent, std::move(name), std::move(link));
}

void Leader::handle(HeadEvent event) {
  if (auto* report = std::get_if<ReportEnvelope>(&event)) {
    if (is_own(report->agent)) {
      narrow_interfaces(*report, own_interfaces_);
    } else if (std::holds_alternative<Lost>(report->message)) {
      server_.forget_node_of(nodes_[report->agent].member);  // Its dlrun ends too, and another may come in its place.
    }
  }
  is_told_to_stop_ |= std::holds_alternative<StopRequested>(event);
  job_.handle(std::move(event));
}

// Only now, since mpirun ends every task as soon as one has failed.
int Leader::finish(const Outcome& outcome, int status) {
  if (has_resigned_) {
    reopen();
    return status;
  }
  const int final_status = job_.finish(outcome, status);
  for (const auto& [agent, link] : links_) {
    JoinResult result{outcome.failure};
    if (result.failure && agent == starter_) result.failure->message.clear();  // They share a terminal.
    link->send({.message = std::move(result)});
    link->close();
  }
  server_.broadcast({outcome.failure});
  return final_status;
}

FollowerProxy::FollowerProxy(Head& head, RendezvousClient::Connection connection, FollowerVoter* voter)
    : head_(head),
      rendezvous_(head.launch().rendezvous.value()),
      connection_(std::move(connection)),
      voter_(voter),
      agent_(connection_.welcome->agent) {}

void FollowerProxy::begin() {
  const auto on_broken = [this](const std::string& reason) {
    if (voter_ != nullptr) voter_->on_leader_lost(reason);
    on_leader_lost(reason);
  };
  connection_.link->set_handlers(
      {.on_link_message = [this](LinkEnvelope envelope) { on_link_message(std::move(envelope)); },
       .on_order = [this](OrderEnvelope envelope) { on_order(std::move(envelope)); },
       .on_broken = on_broken});
  if (voter_ != nullptr) voter_->set_call_handler([this] { on_leader_lost("a leader has called anew"); });
  for (auto& envelope : std::exchange(connection_.messages, {})) connection_.link->deliver(std::move(envelope));
  if (!connection_.link->is_open()) on_broken(std::string(Link::kClosedByPeer));
}

int FollowerProxy::finish(const Outcome& /*outcome*/, int status) {
  if (voter_ != nullptr) voter_->set_call_handler(nullptr);
  return status;
}

void FollowerProxy::on_leader_lost(const std::string& reason) {
  if (head_.has_concluded()) return;
  should_rejoin_ = rendezvous_.stays_open && rendezvous_.recovery.max_restarts > 0 && stop_signal_ == 0;
  const std::string place = has_later_leader() ? "" : " at " + rendezvous_.endpoint.at(0);
  const bool stands = voter_ != nullptr && voter_->successor().is_candidate();
  end(Error{format("{} lost the job's launcher{}: {}", rendezvous_.self.host, place, reason),
            !should_rejoin_ ? "its own messages tell why, unless its host has failed"
            : stands        ? "this node has stopped its ranks, and tries to go on under that launcher or another"
                            : "this node has stopped its ranks, and tries to join again"});
}

void FollowerProxy::on_link_message(LinkEnvelope envelope) {
  LinkMessage& message = envelope.message;
  if (const auto* adoption = std::get_if<Adopt>(&message)) {
    connection_.link->keep_alive(adoption->timeouts.node);
    if (adoption->timeouts.rejoin > 0) connection_.link->keep_lease({});
    if (voter_ != nullptr) {
      voter_->follow(connection_.link, *adoption);
      connection_.is_call_back ? tell(voter_->successor().returned()) : tell(ReportsHeld{voter_->contact()});
    }
  }
  if (auto* result = std::get_if<JoinResult>(&message)) {
    // An outer launcher gathers all the nodes' streams, and the leader has written the report to its own.
    if (result->failure && !rendezvous_.outer.empty()) result->failure->message.clear();
    end(std::move(result->failure));
  }
}

void FollowerProxy::on_order(OrderEnvelope envelope) {
  Order& message = envelope.message;
  // Only this node's own terminal speaks to its ranks.
  if (std::holds_alternative<Input>(message) || std::holds_alternative<ToPrompt>(message) ||
      std::holds_alternative<InputLineWanted>(message))
    return;
  // The agent has no part in succession.
  if (auto* update = std::get_if<Replicate>(&message))
    return voter_ != nullptr ? tell(voter_->apply(std::move(*update))) : void();
  if (std::holds_alternative<OutputKept>(message) || std::holds_alternative<HoldReports>(message) ||
      std::holds_alternative<TakeOver>(message))
    return;
  if (auto* preparation = std::get_if<Prepare>(&message)) {
    attempt_ = preparation->attempt;
    JobSpec& job = preparation->job = own_job_within(preparation->job, head_.launch());
    if (has_later_leader()) {  // These were meant for the first leader's host.
      job.overrides.erase("MASTER_ADDR");
      if (!job.overrides.contains("MASTER_PORT")) job.frameworks.master_port.reset();
    }
  }
  if (const auto* start = std::get_if<Start>(&message))
    head_.on_attempt_started({{start->node}, start->node.first_rank + start->node.workers}, attempt_);
  if (std::holds_alternative<Prepare>(message) || std::holds_alternative<Stop>(message))
    stopping_ = std::holds_alternative<Stop>(message);
  head_.branches().send(envelope);
}

void FollowerProxy::handle(HeadEvent event) {
  std::visit(Overloaded{
                 [&](ReportEnvelope& report) {
                   narrow_interfaces(report, head_.launch().settings.interfaces);
                   connection_.link->send(report);
                 },
                 [&](BootstrapFailed& it) { tell(Refused{std::move(it.error)}); },
                 [&](BranchesDone) {
                   connection_.link->send({agent_.value_or(0), Finished{}});
                 },
                 [&](StopRequested it) { on_stop_signal(it.signal); },
                 [&](StopTimedOut) { end(stopped_by_signal(stop_signal_, "").failure); },
                 [&](UserSignal it) {
                   tell(Signalled{it.number, true});
                 },
                 Ignore<AgentAnnounced>{},
             },
             event);
}

// A reader that has gone, or a second Ctrl-C, waits for no answer.
void FollowerProxy::on_stop_signal(int signal) {
  if (stop_signal_ == 0) stop_signal_ = signal;
  should_rejoin_ = false;
  tell(Interrupted{signal});
  if (signal == SIGKILL) head_.branches().send({kEveryAgent, Stop{SIGKILL}});
}

void FollowerProxy::tell(Report message) { connection_.link->send({agent_.value_or(0), std::move(message), attempt_}); }

void FollowerProxy::end(std::optional<Error> failure) {
  connection_.link->close();
  if (!head_.has_concluded()) head_.conclude({std::move(failure)}, false);
}

}  // namespace dlrun
