#pragma once

#include <string>
#include <vector>

#include "launch/launch.hpp"
#include "plan/placement.hpp"

namespace dlrun {

// Who has come to a rendezvous, and the nodes that they make. No I/O happens here.
class Membership {
 public:
  struct JoinedNode {
    std::uint64_t member = 0;  // The one that runs the node's agent.
    Host host;
    std::optional<Share> pooled;
  };

  // Begins with the leader itself. `rendezvous` must outlive it.
  explicit Membership(const RendezvousOptions& rendezvous);

  // Fails if the newcomer contradicts the leader in an option that all must share.
  Result<> check_terms(const JoinRequest& newcomer) const;
  // Fails if it contradicts any member.
  Result<> add(const JoinRequest& newcomer);
  void remove(std::uint64_t member);

  // Those of its node, itself among them.
  std::vector<std::uint64_t> tasks_beside(std::uint64_t member) const;
  bool is_whole(std::uint64_t member) const;

  bool is_full() const;
  bool has_quorum() const;
  // How many dlruns will come in all.
  int expected_members() const;
  // "1 of 3 nodes: n1; node ranks 1, 2 are missing".
  std::string describe() const;

  // The nodes whose tasks have all come, in the order of their ranks.
  Result<std::vector<JoinedNode>> arrange(const Shape& shape) const;

 private:
  using Group = std::vector<JoinRequest>;  // The tasks of one node, by their index.

  const Group* group_of(std::uint64_t member) const;
  bool is_whole(const Group& group) const;
  std::vector<Group> whole_groups() const;

  const RendezvousOptions& rendezvous_;
  std::vector<Group> groups_;
  int member_count_ = 0;
};

}  // namespace dlrun
