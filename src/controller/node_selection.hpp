// Which nodes take part in an attempt, which stay spare, and how the ranks are placed on the former.
#pragma once

#include <map>
#include <optional>
#include <vector>
#include "controller/actions.hpp"
#include "plan/placement.hpp"
#include "protocol/messages.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

struct Selection {
  HostSet set;    // The spares come last.
  int nodes = 0;  // How many an attempt should have. With --min-nodes, the set may have fewer.
};

// Without a count of nodes, the spares are taken out of those offered.
Result<Selection> select_with_spares(HostSet offered, const Shape& shape, const Recovery& recovery);

// What is known of each agent across the attempts, and which of them the next one gets.
class AgentTable {
 public:
  struct Agent {
    bool announced = false;
    bool cleared = true;  // Nothing of the present attempt is left on it.
    bool lost = false;
    bool cut_off = false;  // It is lost only because a node above it is.
    bool direct = false;   // It has a link of its own to the head, whatever its first place in the tree.
    bool unfit = false;    // It could not get ready, could not end its processes, or has lost a GPU.
    bool has_bad_gpu = false;
    int faults = 0;          // The attempts that one of its ranks has ended.
    Milliseconds fence = 0;  // Once it is lost: from when its processes are surely gone.
    Contact contact;
    bool late = false;  // It has kept the others waiting, and has not answered since.

    // Of the present attempt.
    bool prepared = false;
    bool holds_ports = false;
    bool owes_ports = false;  // It was asked for them only after its first Prepare.
    std::optional<Ready> ready;

    bool is_usable() const { return !lost && !unfit; }
  };

  explicit AgentTable(std::size_t size) : agents_(size) {}
  explicit AgentTable(std::vector<Agent> agents);

  Agent& operator[](int agent) { return agents_.at(agent); }
  const Agent& operator[](int agent) const { return agents_.at(agent); }
  int size() const { return static_cast<int>(agents_.size()); }
  int add();

  void begin_attempt();
  void note_needed(int agent);
  void note_cleared(int agent);
  void note_lost(int agent);
  bool all_cleared() const { return uncleared_ == 0; }
  int lost_count() const;
  int usable_count() const;

  // From when no lost agent can have a process left.
  Milliseconds fence() const;

  // Up to `most` agents, ascending. One that has failed twice, has a bad GPU or does not answer is taken only to make
  // up `fewest`.
  std::vector<int> choose_participants(int fewest, int most) const;

  // Whether there is cause to doubt this agent, and it would be left out if it ended an attempt.
  bool is_replaced_after_fault(int agent, int fewest, int most) const;

  // The usable agents outside `participants`, the most promising first.
  std::vector<int> spares(const std::vector<int>& participants) const;

 private:
  std::vector<Agent> agents_;
  int uncleared_ = 0;
};

// Places the job's ranks on these agents' nodes. On fewer than it should have, each keeps the size that it would have
// had.
Result<Plan> place_ranks(const JobSettings& settings, const std::map<int, Ready>& participants);

// Whether the node could take its share of the ranks, whatever the others have.
Result<> check_share(const JobSettings& settings, int agent, const Ready& ready);

}  // namespace dlrun
