#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/serve/service.hpp"

namespace dlrun {

// Who is at PyTorch's store at one moment. A rank may have several connections, and so be blocked more than once.
struct StoreCensus {
  struct Blocked {
    int rank = 0;
    std::string key;  // The first that it lacks, as the script or PyTorch named it. Any bytes: quote it.
  };

  std::vector<int> connected;    // Global ranks, ascending. A rank's child counts as the rank.
  std::vector<Blocked> blocked;  // By rank.
  int unidentified = 0;          // Connections of no rank, or of a node that could not tell in time.
};

// What start_store makes.
class StoreService : public Service {
 public:
  // For the first node. Nothing is spent until this is called; then each node with a client looks through its ranks'
  // descriptors on a thread. `on_done` comes from the loop within `limit`, unless another census has begun by then.
  virtual void take_census(Milliseconds limit, std::function<void(StoreCensus)> on_done) = 0;
};

}  // namespace dlrun
