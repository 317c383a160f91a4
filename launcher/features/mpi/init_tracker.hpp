#pragma once

// An MPI library waits for a missing rank for ever. This ends the job instead, and names that rank.
//
// The k-th MPI program of each worker makes up round k. The first rank to begin a round is made known to every node,
// and each node then judges its own ranks. So a job without MPI sends nothing, and a round costs two messages a node:
//
//   "begun", round, rank, protocol  ->  first node  ->  "round", round, rank, protocol

#include <string>
#include <vector>

#include "os/event_loop.hpp"
#include "workers/feature.hpp"

namespace dlrun {

class InitTracker {
 public:
  explicit InitTracker(const NodeContext& context);

  void on_init(int local_rank, const std::string& protocol);
  void on_finalize(int local_rank);
  void on_exit(int local_rank, int wait_status);
  void on_peer_message(const PeerMessage& message);

 private:
  struct Rank {
    int rounds = 0;  // Begun.
    std::string protocol;
    bool is_inside = false;  // Between MPI_Init and MPI_Finalize.
    bool has_exited = false;
    bool has_failed = false;
  };

  struct Round {
    int number = 0;
    std::string first_rank;
    std::string protocol;
  };

  void begin(Round round);
  void judge(int local_rank);
  void name_late_ranks() const;
  void blame(int local_rank, const std::string& fault, std::string hint);

  const NodeContext& context_;
  std::vector<Rank> ranks_;
  Round round_;
  int announced_ = 0;  // On the first node.
  bool has_blamed_ = false;
  Timer timeout_;
};

}  // namespace dlrun
