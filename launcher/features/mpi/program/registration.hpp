#pragma once

#include <pmix.h>
#include <pmix_server.h>

#include <string>
#include <vector>

#include "features/mpi/program/parent.hpp"

namespace dlrun {

// The job, as the agent's "serve" gives it.
struct Layout {
  explicit Layout(const Fields& serve);

  int size() const { return first_ranks.back(); }
  int nodes() const { return static_cast<int>(first_ranks.size()) - 1; }
  int workers_on(int node_rank) const { return first_ranks[node_rank + 1] - first_ranks[node_rank]; }
  int node_of(int rank) const;

  std::string name;
  int node;
  std::string hosts;             // With commas between them.
  std::vector<int> first_ranks;  // By node, and then the size.
  std::string folder;
};

// Starts libpmix's server, and tells it of the job and of this node's ranks.
void start_library(const Layout& layout, pmix_server_module_t& upcalls, const Parent& parent);

}  // namespace dlrun
