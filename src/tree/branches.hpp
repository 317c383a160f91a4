#pragma once

// Back-pressure works by credit. An agent may have one window of output on its way to its parent, which grants more
// as it passes the bytes on. So a slow reader stops the workers' pipes from being read, while every link keeps
// flowing, and heartbeats and failures never wait behind more than a window.

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "tree/abstract_link.hpp"
#include "tree/router.hpp"

namespace dlrun {

inline constexpr std::int64_t kOutputWindow = 512 << 10;

// Includes an overhead, so that a flood of tiny writes is bounded too.
inline std::int64_t cost_of(const Output& output) { return std::ssize(output.bytes) + 128; }

// The links from the head, or from an agent, to its children in the tree. The parent always makes the link, so no
// node has to be able to call the head's host.
class Branches {
 public:
  // One route for each address, and the link, unless none has answered.
  using OnDialled = std::function<void(std::vector<Route>, std::shared_ptr<AbstractLink>)>;

  struct Handlers {
    std::function<void(ReportEnvelope)> on_report;  // Lost among them.
    std::function<void()> on_branch_done;
    std::function<bool()> has_room;  // For more output.
    // Calls an agent. Dropping the result ends the call.
    std::function<std::shared_ptr<void>(const Member&, Milliseconds limit, OnDialled)> dial;
    // For the head: a link over the agent's own stdin and stdout, or null if it must be called.
    std::function<std::shared_ptr<AbstractLink>(int agent, const Member&)> stdio_link;
    // For the head: why such a link has broken, in better words.
    std::function<std::string(const std::string& reason)> explain_broken_stdio;
    std::function<Milliseconds()> lease_age;  // The parent's own, in a job that can restart.
    std::function<HeadState()> head_state;    // For the head.
  };

  Branches(std::vector<Branch> branches, int fan_out, Timeouts timeouts, std::string secret, Handlers handlers);

  // A branch is linked once all its agents are known, since its first must be told how to call the others.
  void add_member(int agent, Member member);
  // This agent may never come, so the others of its branch are linked one by one.
  void bypass(int agent);

  // For one that has come back, or has joined late.
  void add_child(int agent);
  void attach(int agent, Member member, std::shared_ptr<AbstractLink> link);
  // For a node that joined. Its link outlives the branch, unless the node is lost.
  void attach_follower(int agent, std::string name, std::shared_ptr<AbstractLink> link);

  // Gives up the branches that hold none but these agents, which are ascending.
  void hang_up(const std::vector<int>& agents);

  // Orders for a branch that is not linked yet are kept for it.
  void send(const OrderEnvelope& order);
  void send_together(std::vector<OrderEnvelope> orders);

  // Call when has_room may have turned true.
  void grant_credit();

  // The time since the agent last confirmed a heartbeat. Absent unless it is a child, with an open link.
  std::optional<Milliseconds> unconfirmed(int agent) const;

  bool all_done() const { return done_count_ == children_.size(); }
  void close();

 private:
  struct Child {
    Branch branch;
    std::map<int, Member> members;  // Until it is linked.
    std::vector<OrderEnvelope> unsent;
    std::shared_ptr<void> dial;
    std::shared_ptr<AbstractLink> link;
    std::int64_t owed_credit = 0;
    bool is_complete = false;
    bool is_on_stdio = false;
    bool is_follower = false;
    bool done = false;
  };

  Child& child_of(int agent) { return children_[router_.child_of(agent).value()]; }
  void adopt(Child& child, std::shared_ptr<AbstractLink> link);
  void greet(Child& child);
  void deliver(Child& child, const OrderEnvelope& order) const;
  void receive(Child& child, ReportEnvelope envelope);
  void grant_credit(Child& child) const;
  void lose(Child& child, const std::string& reason);
  void retire(Child& child);

  int fan_out_;
  Timeouts timeouts_;
  std::string secret_;
  Handlers handlers_;
  Router router_;
  std::deque<Child> children_;  // As the router numbers them.
  std::size_t done_count_ = 0;
};

}  // namespace dlrun
