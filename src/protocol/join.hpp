// What a dlrun that something else has started says to the head, before its node is part of the job:
//
//   follower:  JoinRequest                              (the messages of a node)
//   leader:                JoinAccepted or JoinResult                             JoinResult
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "plan/plan.hpp"

namespace dlrun {

// One of several copies of dlrun that srun or mpirun has started.
struct OuterTask {
  int index = 0;
  int count = 1;
  int local_index = 0;
  int local_count = 1;
};

// What a task was granted of its node.
struct Share {
  std::vector<int> cpus;
  std::string mask_variable;
  std::vector<std::string> gpus;
  std::vector<std::string> buses;  // Of those GPUs; empty strings where no driver tells.
};

// What tells one job from another where no id does.
struct CommandLine {
  std::vector<std::string> words;
  // These may stand in a word where another node has its own.
  std::vector<int> own_ranks;
  std::vector<std::string> own_names;
};

struct JoinRequest {
  std::uint64_t id = 0;
  std::string run;  // Tells the job from others that meet at the same port.
  std::string host;
  std::optional<int> node_rank;
  std::optional<int> workers;  // These three are as in Host.
  std::optional<Counted> counted;
  bool one_gpu_each = false;
  std::optional<OuterTask> task;
  Share share;          // Only from a task that has others beside it.
  Environment terms;    // By flag: what all must agree on.
  std::string command;  // A hash of the program and its arguments.
  CommandLine line;
  std::string credential;  // MUNGE's, under Slurm.
};

struct JoinAccepted {
  std::optional<int> agent;     // Absent for a task that only waits for the end.
  std::optional<Share> pooled;  // Its own share and those of such tasks.
  std::string secret;           // For the agents' calls to each other.
  std::string credential;
};

// How the job ended, or why the follower is turned away.
struct JoinResult {
  std::optional<Error> failure;
  bool other_job = false;
  bool try_again = false;         // Its place may yet become free.
  bool wants_credential = false;  // It is welcome to call again with one.
};

}  // namespace dlrun
