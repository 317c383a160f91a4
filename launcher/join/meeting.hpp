#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "job/enrolment.hpp"
#include "job/spec.hpp"
#include "wire/secret.hpp"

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

  Enrol self;
  std::string outer;  // The name of the outer launcher, if its tasks are the whole job.
  int min_nodes = 0;  // Otherwise these two say when all have come.
  int max_nodes = 0;
  Recovery recovery;
  std::optional<std::string> writer_host;
  std::string output_stem;  // What comes before the first % of --output-dir, if it has one.

  Milliseconds timeout = 0;
  Milliseconds last_call = 0;
  bool stays_open = false;  // Nodes may come later. Otherwise the port passes to PyTorch's store.
  bool is_return = false;   // This guest was part of the job, and has lost the host.
};

// The callee's id in the handshake with a host.
inline constexpr std::uint64_t kLobbyId = 0;

}  // namespace dlrun
