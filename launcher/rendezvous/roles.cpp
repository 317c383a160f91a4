#include "rendezvous/roles.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "os/sockets.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kPauseForPort = 20;

bool is_job_id(const std::string& text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef-") == std::string::npos;
}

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
      job_(head, [this](OrderEnvelope order, auto& orders) { add_order(std::move(order), orders); }) {}

void Leader::begin() {
  const auto say = [this](const std::string& text) { head_.say(Verbosity::kNormal, "turned away: " + text); };
  server_.set_handlers({.on_change = [this] { attach_late_nodes(); }, .on_rejected = say});
  for (int agent = 0; agent < std::ssize(nodes_); ++agent) {
    if (!is_own(agent)) attach(agent);
  }
  job_.begin();
  attach_late_nodes();
}

// A follower runs its own command line, and without a secret may be anyone. So it is not sent this one, or the
// variables.
void Leader::add_order(OrderEnvelope order, std::vector<OrderEnvelope>& orders) {
  hand_port_over(order.message);
  const auto* own = std::get_if<Prepare>(&order.message);
  if (own == nullptr) return orders.push_back(std::move(order));
  Prepare for_followers = *own;
  for_followers.job = {
      .id = own->job.id, .output = {.directory = own->job.output.directory}, .recovery = own->job.recovery};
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
    attach(agent);
    job_.perform(std::move(actions));
  }
  server_.welcome_other_tasks(
      [this](int signal) { job_.perform(job_.controller().on_stop_signal(signal, monotonic_now())); });
}

void Leader::attach(int agent) {
  const Membership::JoinedNode& node = nodes_[agent];
  auto link = server_.welcome(node.member, {agent, node.pooled, as_string(head_.secret())});
  head_.branches().attach_follower(agent, node.host.name, std::move(link));
  job_.controller().on_announced(agent, node.host.name);
}

void Leader::handle(HeadEvent event) {
  if (auto* report = std::get_if<ReportEnvelope>(&event)) {
    if (is_own(report->agent)) {
      narrow_interfaces(*report, own_interfaces_);
    } else if (std::holds_alternative<Lost>(report->message)) {
      server_.forget_node_of(nodes_[report->agent].member);  // Its dlrun ends too, and another may come in its place.
    }
  }
  job_.handle(std::move(event));
}

// Only now, since mpirun ends every task as soon as one has failed.
int Leader::finish(const Outcome& outcome, int status) {
  const int final_status = job_.finish(outcome, status);
  server_.broadcast({outcome.failure});
  return final_status;
}

FollowerProxy::FollowerProxy(Head& head, RendezvousClient::Connection connection)
    : head_(head),
      rendezvous_(head.launch().rendezvous.value()),
      connection_(std::move(connection)),
      agent_(connection_.welcome->agent) {}

void FollowerProxy::begin() {
  const auto on_broken = [this](const std::string& reason) {
    should_rejoin_ = rendezvous_.stays_open && rendezvous_.recovery.max_restarts > 0 && stop_signal_ == 0;
    end(Error{format("{} lost the job's launcher at {}: {}", rendezvous_.self.host, rendezvous_.endpoint.at(0), reason),
              should_rejoin_ ? "this node has stopped its ranks, and tries to join again"
                             : "its own messages tell why, unless its host has failed"});
  };
  connection_.link->set_handlers(
      {.on_link_message = [this](LinkEnvelope envelope) { on_link_message(std::move(envelope)); },
       .on_order = [this](OrderEnvelope envelope) { on_order(std::move(envelope)); },
       .on_broken = on_broken});
  for (auto& envelope : std::exchange(connection_.messages, {})) connection_.link->deliver(std::move(envelope));
  if (!connection_.link->is_open()) on_broken(std::string(Link::kClosedByPeer));
}

void FollowerProxy::on_link_message(LinkEnvelope envelope) {
  LinkMessage& message = envelope.message;
  if (const auto* adoption = std::get_if<Adopt>(&message)) {
    connection_.link->keep_alive(adoption->timeouts.node);
    if (adoption->timeouts.rejoin > 0) connection_.link->keep_lease({});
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
  if (auto* preparation = std::get_if<Prepare>(&message)) {
    attempt_ = preparation->attempt;
    preparation->job = own_job_within(preparation->job);
  }
  if (const auto* start = std::get_if<Start>(&message))
    head_.on_attempt_started({{start->node}, start->node.first_rank + start->node.workers}, attempt_);
  if (std::holds_alternative<Prepare>(message) || std::holds_alternative<Stop>(message))
    stopping_ = std::holds_alternative<Stop>(message);
  head_.branches().send(envelope);
}

// %j and %t in the output directory are the leader's to fill in.
JobSpec FollowerProxy::own_job_within(const JobSpec& leaders) const {
  JobSpec job = head_.launch().settings.job;
  if (is_job_id(leaders.id)) job.id = leaders.id;
  job.recovery = leaders.recovery;
  const std::string& directory = leaders.output.directory;
  if (!rendezvous_.output_stem.empty() && directory.starts_with(rendezvous_.output_stem) &&
      (directory + "/").find("/../") == std::string::npos)
    job.output.directory = directory;
  return job;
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
