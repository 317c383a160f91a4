#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "launch/launch.hpp"
#include "net/dial.hpp"
#include "os/background.hpp"

namespace dlrun {

// A follower's side of a rendezvous. It calls the leader until that answers, since nodes start in any order, and a name
// may not even resolve before its node is up.
class RendezvousClient {
 public:
  struct Handlers {
    // The endpoint is this machine. Returns whether this dlrun is the leader, so that there is nobody to call.
    std::function<bool()> on_local_endpoint;
    std::function<void(JoinResult)> on_result;
    std::function<void()> on_welcome;
  };

  // What the leader has said so far.
  struct Connection {
    std::shared_ptr<Link> link;
    std::optional<JoinAccepted> welcome;
    std::vector<AnyEnvelope> messages;  // After the welcome.
    bool is_call_back = false;          // The leader has called a node that had joined before.
    std::vector<std::string> endpoint;  // Its addresses, at the last look-up.
  };

  struct Pace {
    Milliseconds first_pause;
    Milliseconds longest_pause;
  };
  static constexpr Pace kUsualPace{0, 500};

  RendezvousClient(const RendezvousOptions& rendezvous, Handlers handlers, Pace pace,
                   std::vector<std::string> joined_at = {});

  Connection& connection() { return connection_; }
  // "cannot reach n1 port 29500: Connection refused".
  std::string describe() const;

 private:
  void look_up();
  void call(const std::vector<std::string>& addresses);
  void call_port(int port, const std::vector<std::string>& addresses);
  bool has_endpoint_moved() const;
  void on_referral(const Member& leader);
  void on_called(int port, const std::vector<Route>& routes, std::shared_ptr<Link> link);
  void on_message(AnyEnvelope envelope);
  void on_welcome(JoinAccepted welcome);
  void try_again(std::string problem);

  const RendezvousOptions& rendezvous_;
  Handlers handlers_;
  Milliseconds longest_pause_;
  std::vector<std::string> joined_at_;
  Connection connection_;
  std::vector<std::unique_ptr<Dial>> dials_;
  std::size_t unanswered_ = 0;
  int rounds_ = 0;
  bool shows_credential_;
  std::optional<Milliseconds> refused_since_;
  std::string problem_ = "no answer";
  Timer pause_;
  BackgroundTasks background_;
};

// Where other nodes reach a listener of this process.
Contact own_contact(std::uint64_t id, int port, const InterfaceFilter& filter);

}  // namespace dlrun
