// What decides at each node of a job whose nodes have joined.
#pragma once

#include "head/job_driver.hpp"
#include "rendezvous/client.hpp"
#include "rendezvous/server.hpp"

namespace dlrun {

// Runs the job. Its head starts only its own node's agent; the others come with their links, some of them late.
class Leader : public Decider {
 public:
  Leader(Head& head, RendezvousServer& server, std::vector<Membership::JoinedNode> nodes,
         InterfaceFilter own_interfaces);

  void begin() override;
  void handle(HeadEvent event) override;
  bool is_stopping() const override { return job_.is_stopping(); }
  int finish(const Outcome& outcome, int status) override;

 private:
  bool is_own(int agent) const { return nodes_.at(agent).member == rendezvous_.self.id; }
  void add_order(OrderEnvelope order, std::vector<OrderEnvelope>& orders);
  void hand_port_over(Order& order);
  void reopen();
  void attach(int agent);
  void attach_late_nodes();

  Head& head_;
  const RendezvousOptions& rendezvous_;
  RendezvousServer& server_;
  std::vector<Membership::JoinedNode> nodes_;  // By agent.
  InterfaceFilter own_interfaces_;
  JobDriver job_;
  Timer reopening_{[this] { reopen(); }};
};

// Passes messages between the leader and this node's agent. It keeps the ranks' streams on this node, and sees to it
// that the agent runs this dlrun's own command line, never one from the network.
class FollowerProxy : public Decider {
 public:
  FollowerProxy(Head& head, RendezvousClient::Connection connection);

  void begin() override;
  void handle(HeadEvent event) override;
  bool is_stopping() const override { return stop_signal_ != 0 || stopping_; }
  Milliseconds lease_age() const override { return connection_.link->lease_age(); }

  // At the end: it has lost the leader, in a job that may go on.
  bool should_rejoin() const { return should_rejoin_; }

 private:
  void on_link_message(LinkEnvelope envelope);
  void on_order(OrderEnvelope envelope);
  void on_stop_signal(int signal);
  JobSpec own_job_within(const JobSpec& leaders) const;
  void tell(Report message);
  void end(std::optional<Error> failure);

  Head& head_;
  const RendezvousOptions& rendezvous_;
  RendezvousClient::Connection connection_;
  std::optional<int> agent_;
  int attempt_ = 0;
  int stop_signal_ = 0;
  bool stopping_ = false;
  bool should_rejoin_ = false;
};

}  // namespace dlrun
