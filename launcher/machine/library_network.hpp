// What a node tells its workers' libraries about the network. These functions read files and ask the resolver, so they
// may block.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "os/spawn.hpp"
#include "plan/plan.hpp"

namespace dlrun {

struct LibraryNetwork {
  std::string interface;  // Empty if the libraries cannot be given a name.
  Environment defaults;
  std::vector<Error> faults;  // Libraries that no variable leads to an address that works.
};

LibraryNetwork choose_library_network(const NodePlan& node, const Command& worker, bool is_simulated);

// The worker's variables, with what NCCL's and RCCL's files add to them.
Environment read_nccl_settings(const Command& worker);

// The first of the world's names for its first node that leads there from this one. Empty if none does.
std::string find_master_name(const World& world, bool is_master);

}  // namespace dlrun
