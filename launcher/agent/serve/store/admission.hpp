#pragma once

// Admits to a TCP service only the job's user on the job's nodes. The caller's address names a node, and that node's
// kernel names the user. The first node asks the others with these PeerMessage messages:
//
//   "vouch", Endpoints...  ->  "vouched", Owner...
//   "addresses?", ""       ->  "addresses", Address...     Of every node, once, when an unknown address calls.
//
// A node has one question open at a time. Callers that come meanwhile share the next, so a rush costs few messages.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/serve/service.hpp"
#include "agent/serve/store/acceptor.hpp"
#include "agent/serve/store/owners.hpp"

namespace dlrun::store {

// Every node has one, to vouch for its own callers. Only the first node's has a listener, and calls the handlers.
class Admission {
 public:
  struct Handlers {
    std::function<void(Caller)> on_admitted;
    std::function<void(Caller, std::string who)> on_refused;  // May be left out.
  };

  // Messages call the service by `service_name`, such as "PyTorch's store".
  Admission(const Venue& venue, Topic topic, std::string service_name, Descriptor listener, Handlers handlers);

  // It ignores those of other topics, and those that are not listed above.
  void on_peer_message(const PeerMessage& peer_message);

 private:
  struct Questions {
    std::vector<Caller> asked;
    std::vector<Caller> next;
  };

  void examine(std::vector<Caller> callers);
  std::optional<int> node_at(const Address& address);
  void ask(int node_rank);
  void decide(Caller caller, const Owner& owner);
  void refuse(Caller caller, std::string who) const;

  const Venue& venue_;
  Topic topic_;
  std::string service_name_;
  Handlers handlers_;
  Owners owners_;
  std::optional<Acceptor> acceptor_;
  std::map<Address, int> nodes_;  // Filled when the first caller comes from beyond loopback.
  std::map<int, Questions> questions_;
  std::vector<Caller> unplaced_;
  std::optional<std::size_t> lists_awaited_;  // Absent until the nodes have been asked for their addresses.
  bool told_of_fallback_ = false;
};

}  // namespace dlrun::store
