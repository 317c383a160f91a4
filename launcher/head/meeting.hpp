#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "net/secret.hpp"
#include "protocol/enrolment.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// How a dlrun that something else has started on every node finds the others. One of them is the host, and becomes the
// job's launcher. The rest are its guests.
struct Meeting {
  enum class Role {
    kHost,
    kGuest,
    kHostIfThere,  // Whoever is on `place` and gets the port.
  };

  Role role = Role::kGuest;
  bool by_exchange = false;  // The outer launcher carries the place, the port and the secret.

  std::vector<std::string> place;  // A host's names or addresses.
  std::vector<int> ports;          // The host takes the first that is free.
  std::optional<Secret> secret;
  bool by_munge = false;  // The other end must prove with MUNGE that it is this user's.

  Enrol self;
  std::string outer;  // The name of the outer launcher, if its tasks are the whole job.
  int min_nodes = 0;  // Otherwise these two say when all have come.
  int max_nodes = 0;
  // Under srun, a job that needs fewer nodes than the step has may begin without some tasks. Otherwise both are 0.
  int fewest_of_step = 0;
  int wanted_of_step = 0;
  bool is_tied = false;  // An id or a launcher says that the nodes are one job, whatever their command lines.
  Recovery recovery;
  std::optional<std::string> writer_host;
  std::string output_stem;  // What comes before the first % of --output-dir, if it has one.

  Milliseconds timeout = 0;
  Milliseconds last_call = 0;
  bool stays_open = false;  // Nodes may come later. Otherwise the port passes to PyTorch's store.
  // It stays open, but the workers have its port during an attempt. Between the two, nobody listens for this long.
  std::optional<Milliseconds> port_handover;
  bool is_return = false;  // This guest was part of the job, and has lost the host.
};

// The callee's id in the handshake with a host.
inline constexpr std::uint64_t kLobbyId = 0;

}  // namespace dlrun
