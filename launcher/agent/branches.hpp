#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "wire/dial.hpp"
#include "wire/link.hpp"
#include "wire/router.hpp"

namespace dlrun {

// The links from the launcher, or from an agent, to its children in the tree. The parent always makes the link, so
// no node has to be able to call the launcher's host.
class Branches {
 public:
  struct Handlers {
    std::function<void(Envelope)> on_message;  // Lost among them.
    std::function<void()> on_branch_done;
    std::function<bool()> has_room;  // For more output.
  };

  Branches(std::vector<Branch> branches, int fan_out, Timeouts timeouts, const Secret& secret, Handlers handlers);

  // The branch that holds one of their agents.
  Branch branch_of(int agent) const { return children_[index_of(agent)].branch; }

  // `members` are the branch's, from `head` on. The link is that of the agent's own stdin and stdout.
  void attach(int head, std::vector<Member> members, std::shared_ptr<Link> link);
  // For a node that joined. Its link outlives the branch, unless the node is lost.
  void attach_guest(int agent, std::string name, std::shared_ptr<Link> link);
  void dial(int head, std::vector<Member> members);

  // For one that has come back, or has joined late.
  void add_child(int agent);
  // Makes each agent of a branch that is not linked yet a child of its own.
  void split(int head);
  // Gives up the branches that hold none but these agents, which are ascending.
  void hang_up(const std::vector<int>& agents);

  // Messages for a branch that is not linked yet are kept for it.
  void send(const Envelope& envelope);
  void send_together(std::vector<Envelope> envelopes);

  // Call when has_room may have turned true.
  void grant_credit();

  bool all_done() const { return done_count_ == children_.size(); }
  void close();

 private:
  struct Child {
    Branch branch;
    std::vector<Envelope> unsent;
    std::unique_ptr<Dial> dial;
    std::shared_ptr<Link> link;
    std::int64_t owed_credit = 0;
    bool is_guest = false;
    bool is_added = false;
    bool done = false;
  };

  std::size_t index_of(int agent) const { return router_.child_of(agent).value(); }
  static void deliver(Child& child, const Envelope& envelope);
  static void keep(Child& child, const Envelope& envelope);
  void receive(Child& child, Envelope envelope);
  void grant_credit(Child& child) const;
  void lose(Child& child, const std::string& reason);
  void retire(Child& child);

  int fan_out_;
  Timeouts timeouts_;
  Secret secret_;
  Handlers handlers_;
  Router router_;
  std::deque<Child> children_;  // As the router numbers them.
  std::size_t done_count_ = 0;
};

}  // namespace dlrun
