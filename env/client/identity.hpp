#pragma once

#include <optional>
#include <string>

#include "base/environment.hpp"
#include "client/failure.hpp"

namespace dlrun::client {

// What a worker's variables say. The defaults are those of a world of one.
struct Identity {
  std::optional<std::string> socket;  // Absent in a world of one.
  std::string job_id;
  std::string host;
  int attempt = 0;
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;
  int node_rank = 0;
  int writer_rank = 0;
  int device = -1;
  bool is_node_leader = true;
  bool output_per_node = false;
  std::optional<std::string> output_dir;
  std::optional<std::string> rank_dir;
  std::optional<std::string> scratch;      // A world of one makes its own,
  std::optional<std::string> resume_from;  // and looks for itself.

  bool is_writer() const { return rank == writer_rank; }
};

Outcome<Identity> read_identity(const Environment& environment);

}  // namespace dlrun::client
