// An ssh relay runs the ssh clients for one branch of the tree, on the branch's first node, so that the head logs
// in to only a few hosts of a large job. It has a login of its own beside that node's agent: it outlives an agent that
// is lost, and its clients are not among what the agent clears away after its ranks.
//
//   head:       LogIn                              CancelLogin  EndLogins
//   ssh relay:         LoginSaid ...  LoginEnded
//
// It judges nothing. The head repeats a login that fails here, and so the user hears only of those that fail there.

#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "net/link.hpp"

namespace dlrun {

// Greets the head as an agent does, and ends with its last client or its link. Returns the exit status.
int run_ssh_relay();

// The head's end of an ssh relay. It takes back the logins that do not succeed there.
class SshRelayLink {
 public:
  struct Handlers {
    std::function<void(int agent, const LoginSaid&)> on_line;
    std::function<void(int agent, int wait_status)> on_exit;           // Of an announced agent's client.
    std::function<void(int agent, std::string reason)> on_taken_back;  // Nothing more is heard of that login.
  };

  // `request` must outlive it.
  SshRelayLink(const LogIn& request, Handlers handlers);

  // The ssh relay's login is under way, and another has taken `login_time`.
  void expect(Milliseconds login_time);
  // `login_time` is how long the ssh relay's own login took.
  void open(std::shared_ptr<Link> link, Milliseconds login_time);
  void note_announced(int agent);

  // All those that have yet to announce an agent.
  void take_back(const std::string& reason);
  bool has_logins_to_make() const { return !pending_.empty(); }

  // Whether it has gone while the agent's client ran there.
  bool has_dropped(int agent) const { return is_lost_ && announced_.contains(agent); }

  void dismiss();

 private:
  void on_report(const LinkEnvelope& report);

  const LogIn& request_;
  Handlers handlers_;
  std::shared_ptr<Link> link_;
  std::set<int> pending_;
  std::set<int> announced_;
  Milliseconds timeout_ = 0;
  Timer stall_;
  bool is_lost_ = false;
  bool is_dismissed_ = false;
};

}  // namespace dlrun
