#pragma once

// Finds a network on which all the nodes reach each other, by trying.
//
// First every node tries all the addresses of the first node; each that all of them reached stands for a network. Then
// every node tries its neighbour in a ring on all those networks, which exposes routes that work one way only, and the
// best network that passes wins. A probe is an authenticated handshake with one particular agent, so an address that
// exists on every host, such as docker0's, cannot pass for the right one.
//
// The ring also tries each address that a library might take by itself, to learn which of them must be ruled out.

#include <optional>
#include <string>
#include <vector>

#include "protocol/messages.hpp"

namespace dlrun {

class NetworkSearch {
 public:
  struct Node {
    int agent = 0;
    std::string host;
    Contact contact;
    std::vector<Interface> interfaces;
  };

  using Choice = std::vector<Interface>;  // One for each node.

  struct Step {
    std::vector<OrderEnvelope> probes;
    std::optional<Result<Choice>> result;
  };

  struct Culprit {
    int agent = 0;
    Error error;  // It does not name the node, so that equal ones can be shown together.
  };

  // `nodes` are ascending. Answers to the `past_rounds` of an earlier search count for nothing.
  NetworkSearch(std::vector<Node> nodes, InterfaceFilter filter, bool one_machine, int past_rounds = 0);

  Step begin();
  Step on_probed(int agent, const Probed& probed);
  int rounds() const { return round_; }

  // Once the search has succeeded: one for each node.
  const std::vector<Reachability>& reachability() const { return reachability_; }

  // Once the search has failed: the nodes without which another may succeed. None if no node stands out.
  std::vector<Culprit> culprits() const;

 private:
  Step survey();
  Step judge_survey();
  Step ring();
  Step judge_ring();
  Step retry_or_fail();
  Step on_one_machine();
  bool is_candidate(std::size_t index, const std::string& address) const;
  std::vector<Interface> tried_on(std::size_t index) const;
  void note_reachability(const std::vector<const Choice*>& working);
  Probe probe_of(Contact target) const;
  std::vector<Interface> offered_by(const Node& node) const;
  Interface interface_for(const Node& node, const std::string& source) const;
  Error no_interface(const Node& node, std::string_view name) const;
  Error unreachable(std::size_t from, std::size_t to) const;

  std::vector<Node> nodes_;
  InterfaceFilter filter_;
  bool one_machine_;

  int round_;
  bool in_ring_ = false;
  bool is_retry_ = false;
  std::size_t awaited_ = 0;
  std::vector<std::vector<Route>> answers_;      // In the ring, only those about candidates.
  std::vector<std::vector<Route>> ring_routes_;  // All of the ring's, by the node that was called.
  std::vector<Reachability> reachability_;
  std::vector<Choice> candidates_;
  std::optional<Error> last_failure_;
};

}  // namespace dlrun
