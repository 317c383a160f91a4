#pragma once

#include <optional>

#include "launch/launch.hpp"
#include "os/watchdog.hpp"
#include "rendezvous/follower_voter.hpp"
#include "rendezvous/server.hpp"

namespace dlrun {

// The time before a joined job exists: this dlrun becomes the leader or a follower, and waits for the others.
class RendezvousPhase {
 public:
  // `listener` is open already where the outer launcher carries its port. A call to `voter`, which may be null, ends
  // the wait. `joined_at` is what the endpoint resolved to when this node last joined, if it has.
  RendezvousPhase(const Launch& launch, const RendezvousOptions& rendezvous, Descriptor listener,
                  const Descriptor& lifeline, FollowerVoter* voter, const std::vector<std::string>& joined_at);

  // Runs the event loop until all have come. An error without a message is another task's to report.
  Result<> wait();

  // Null for a follower.
  RendezvousServer* server() { return server_.get(); }
  std::unique_ptr<RendezvousServer> take_server() { return std::move(server_); }
  const std::vector<Membership::JoinedNode>& nodes() const { return nodes_; }
  RendezvousClient::Connection take_connection() { return std::move(client_->connection()); }

 private:
  Result<> listen();
  void lead(Descriptor listener);
  void on_membership_change();
  void start_job();
  void on_welcome();
  void on_superseded(const std::string& host);
  void on_result(JoinResult result);
  void on_signal(int signal);
  void fail(Error error);
  void end(Result<> result);
  void say(const std::string& text) const;
  std::string describe() const;

  const Launch& launch_;
  const RendezvousOptions& rendezvous_;
  FollowerVoter* voter_;
  std::optional<WatchdogLink> watchdog_;
  std::unique_ptr<RendezvousServer> server_;
  std::optional<RendezvousClient> client_;
  std::vector<Membership::JoinedNode> nodes_;
  std::optional<Error> failure_;
  std::string last_rejection_;
  std::optional<Result<>> result_;
  Timer notice_;
  Timer timeout_;
  Timer last_call_;
};

}  // namespace dlrun
