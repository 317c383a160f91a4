#pragma once

#include "net/listener.hpp"
#include "rendezvous/client.hpp"
#include "rendezvous/handover.hpp"
#include "succession/successor.hpp"

namespace dlrun {

// A follower's part in replacing the leader. It outlasts the node's agents, each of which ends with the link to a
// leader. If it wins an election, it starts the next leader as a process without an agent, which calls this node as it
// calls every other.
class FollowerVoter {
 public:
  // `launch` must outlive it.
  FollowerVoter(const Launch& launch, JoinAccepted welcome);

  const Contact& contact() const { return contact_; }
  Successor& successor() { return successor_; }

  void follow(std::shared_ptr<Link> leader, const Adopt& adoption);
  Replicated apply(Replicate update);
  void on_leader_lost(const std::string& reason);
  // After that: the leader has hung up while it was in touch, as one does that is killed.
  bool has_leader_hung_up() const { return has_leader_hung_up_; }

  // A leader has called, and is followed from now on.
  void set_call_handler(std::function<void()> on_call) { on_call_ = std::move(on_call); }
  std::optional<RendezvousClient::Connection> take_call() { return std::exchange(call_, std::nullopt); }

 private:
  void on_caller(const std::shared_ptr<Link>& link, LinkEnvelope first);
  void drop_leader();
  void on_time();
  void ask_witness(const std::string& file, std::function<void(Witness)> on_done);
  void start_leader(const Inheritance& inheritance);

  const Launch& launch_;
  const JoinAccepted welcome_;
  Contact contact_;
  Successor successor_;
  std::optional<Listener> listener_;
  std::shared_ptr<Link> leader_;
  Milliseconds node_timeout_ = 0;
  std::optional<JobTerms> terms_;  // Only a voter has them.
  std::int64_t elected_term_ = 0;  // The last in which a leader is known to have had the job.
  bool has_leader_hung_up_ = false;
  std::optional<RendezvousClient::Connection> call_;
  std::function<void()> on_call_;
  std::vector<Descriptor> lifelines_;  // Of the leaders that it has started. One that is superseded leaves by itself.
  Timer timer_{[this] { on_time(); }};
  BackgroundTasks background_;
};

}  // namespace dlrun
