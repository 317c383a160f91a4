// What decides at each node of a job whose nodes have joined.
#pragma once

#include "head/job_driver.hpp"
#include "rendezvous/follower_voter.hpp"
#include "rendezvous/herald.hpp"
#include "rendezvous/server.hpp"

namespace dlrun {

// Runs the job. Its head starts only its own node's agent; the others come with their links, some of them late.
class Leader : public Decider, private JobDriver::Followers {
 public:
  Leader(Head& head, RendezvousServer& server, std::vector<Membership::JoinedNode> nodes,
         InterfaceFilter own_interfaces);
  // One that is to take over. Its head has no agent, as its own node is a follower too. `port` is the server's.
  Leader(Head& head, RendezvousServer& server, int port, Inheritance inheritance);

  void begin() override;
  void handle(HeadEvent event) override;
  bool is_stopping() const override { return job_.is_stopping(); }
  Milliseconds lease_age() const override { return job_.lease_age(); }
  HeadState head_state() const override { return job_.head_state(); }
  int finish(const Outcome& outcome, int status) override;

  // At the end: another leader has the job, and nobody has asked this node to leave it.
  bool should_follow() const { return has_resigned_ && !is_told_to_stop_; }

 private:
  bool is_own(int agent) const { return nodes_.at(agent).member == rendezvous_.self.id; }
  void add_order(OrderEnvelope order, std::vector<OrderEnvelope>& orders) override;
  void on_call_back(const Member& member) override { server_.note_called_back(member.contact.id); }
  void attach(int agent, std::string name, std::shared_ptr<Link> link) override;
  void on_took_over() override;
  void on_resigned(const std::string& successor) override;
  void replicate(int agent, Replicate update, std::vector<OrderEnvelope>& orders);
  void hand_port_over(Order& order);
  void reopen();
  void welcome(int agent);
  void attach_late_nodes();

  Head& head_;
  const RendezvousOptions& rendezvous_;
  RendezvousServer& server_;
  std::vector<Membership::JoinedNode> nodes_;  // By agent.
  InterfaceFilter own_interfaces_;
  std::map<int, std::shared_ptr<Link>> links_;  // By agent: the last to each follower.
  std::optional<int> starter_;                  // The follower that has started this leader, if one has.
  int port_ = 0;
  std::optional<Herald> herald_;
  bool has_resigned_ = false;
  bool is_told_to_stop_ = false;
  JobDriver job_;
  ReportEnvelope own_vote_;
  Timer voting_{[this] { job_.handle(own_vote_); }};
  Timer reopening_{[this] { reopen(); }};
};

// Passes messages between the leader and this node's agent. It keeps the ranks' streams on this node, and sees to it
// that the agent runs this dlrun's own command line, never one from the network.
class FollowerProxy : public Decider {
 public:
  // `voter` is null in a job without successors.
  FollowerProxy(Head& head, RendezvousClient::Connection connection, FollowerVoter* voter);

  void begin() override;
  void handle(HeadEvent event) override;
  bool is_stopping() const override { return stop_signal_ != 0 || stopping_; }
  Milliseconds lease_age() const override { return connection_.link->lease_age(); }
  int finish(const Outcome& outcome, int status) override;

  // At the end: it has lost the leader, in a job that may go on.
  bool should_rejoin() const { return should_rejoin_; }

 private:
  void on_link_message(LinkEnvelope envelope);
  void on_order(OrderEnvelope envelope);
  void on_stop_signal(int signal);
  void on_leader_lost(const std::string& reason);
  bool has_later_leader() const { return voter_ != nullptr && voter_->successor().term() > 0; }
  void tell(Report message);
  void end(std::optional<Error> failure);

  Head& head_;
  const RendezvousOptions& rendezvous_;
  RendezvousClient::Connection connection_;
  FollowerVoter* voter_;
  std::optional<int> agent_;
  int attempt_ = 0;
  int stop_signal_ = 0;
  bool stopping_ = false;
  bool should_rejoin_ = false;
};

}  // namespace dlrun
