#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "net/listener.hpp"
#include "rendezvous/roster.hpp"

namespace dlrun {

// The host's side of a meeting: it takes the guests' calls, and keeps their links until the job has ended.
class Lobby {
 public:
  struct Handlers {
    std::function<void()> on_change;               // Of the roster.
    std::function<void(Error)> on_conflict;        // Null once the job runs: the newcomer may wait for its place then.
    std::function<void(std::string)> on_stranger;  // Once for each text.
  };

  Lobby(Descriptor listener, const Meeting& meeting, Handlers handlers);
  void set_handlers(Handlers handlers) { handlers_ = std::move(handlers); }

  const Roster& roster() const { return roster_; }
  int arrivals() const { return arrivals_; }

  // Frees the port.
  void close_door() { listener_.reset(); }
  void open_door(Descriptor listener);
  bool is_open() const { return listener_.has_value(); }

  bool is_waiting(std::uint64_t member) const { return guests_.contains(member) && !guests_.at(member).welcomed; }

  // The link's messages are the caller's from now on.
  std::shared_ptr<Link> welcome(std::uint64_t member, Welcome welcome);
  // The other tasks of the nodes that are whole only wait for the end. They may ask for it.
  void seat_the_rest(const std::function<void(int signal)>& on_interrupted);
  // Hangs up on all its tasks.
  void forget_node_of(std::uint64_t member);

  // Tells every guest, also those who come later.
  void pronounce(const Verdict& verdict);

 private:
  struct Guest {
    std::shared_ptr<Link> link;
    bool shows_credential = false;
    bool welcomed = false;
  };

  void forget(std::uint64_t member);
  void admit(const std::shared_ptr<Link>& link, Enrol enrol);
  std::optional<Verdict> screen(const Link& link, const Enrol& enrol);
  Verdict note_stranger(const std::string& for_host, Error for_stranger);

  const Meeting& meeting_;
  Handlers handlers_;
  Roster roster_;
  std::optional<Listener> listener_;
  std::map<std::uint64_t, Guest> guests_;
  std::set<std::string> strangers_;
  int arrivals_ = 1;
  std::optional<Verdict> verdict_;
};

}  // namespace dlrun
