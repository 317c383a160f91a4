#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "net/listener.hpp"
#include "rendezvous/membership.hpp"

namespace dlrun {

// The leader's side of a rendezvous: it takes the followers' calls, and keeps their links until the job has ended.
class RendezvousServer {
 public:
  struct Handlers {
    std::function<void()> on_change;               // Of the membership.
    std::function<void(Error)> on_conflict;        // Null once the job runs: the newcomer may wait for its place then.
    std::function<void(std::string)> on_rejected;  // Once for each text.
    std::function<void(std::string host)> on_superseded;  // The job has another leader. This one has stepped down.
  };

  RendezvousServer(Descriptor listener, const RendezvousOptions& rendezvous, Handlers handlers);
  void set_handlers(Handlers handlers) { handlers_ = std::move(handlers); }

  const Membership& membership() const { return membership_; }
  int member_count() const { return member_count_; }

  // Frees the port.
  void stop_listening() { listener_.reset(); }
  void listen(Descriptor listener);
  bool is_open() const { return listener_.has_value(); }

  bool is_waiting(std::uint64_t member) const { return followers_.contains(member) && !followers_.at(member).welcomed; }

  // The link's messages are the caller's from now on.
  std::shared_ptr<Link> welcome(std::uint64_t member, JoinAccepted welcome);
  // The other tasks of the nodes that are whole only wait for the end. They may ask for it.
  void welcome_other_tasks(const std::function<void(int signal)>& on_interrupted);
  // Hangs up on all its tasks.
  void forget_node_of(std::uint64_t member);

  // This member is to wait for the leader's call, and not join a second time.
  void note_called_back(std::uint64_t member) { called_back_.insert(member); }

  // Hangs up on all, and calls no handler again. Callers are referred to the leader that a Herald has last announced.
  void step_down();
  bool has_stepped_down() const { return has_stepped_down_; }

  // Tells every follower, also those who come later.
  void broadcast(const JoinResult& result);

 private:
  struct Follower {
    std::shared_ptr<Link> link;
    bool shows_credential = false;
    bool welcomed = false;
  };

  void forget(std::uint64_t member);
  void admit(const std::shared_ptr<Link>& link, JoinRequest request);
  void on_herald(Member leader);
  std::optional<JoinResult> check_caller(const Link& link, const JoinRequest& request);
  JoinResult reject(const std::string& for_leader, Error for_caller);

  const RendezvousOptions& rendezvous_;
  Handlers handlers_;
  Membership membership_;
  std::optional<Listener> listener_;
  std::map<std::uint64_t, Follower> followers_;
  std::set<std::uint64_t> called_back_;
  bool has_stepped_down_ = false;
  std::optional<Member> next_leader_;
  std::set<std::string> rejections_;
  int member_count_ = 1;
  std::optional<JoinResult> result_;
};

}  // namespace dlrun
