#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "base/environment.hpp"
#include "client/failure.hpp"

namespace dlrun::client {

// What a worker's variables say. The defaults are those of a standalone program.
struct Identity {
  std::optional<std::string> socket;  // Absent in a standalone program.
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
  std::optional<std::string> scratch;      // A standalone program makes its own,
  std::optional<std::string> resume_from;  // and looks for itself.

  bool is_writer() const { return rank == writer_rank; }
};

CallResult<Identity> read_identity(const Environment& environment);

// The directories that are made or looked for at first use. Each is null where there is none, or else lasts as long as
// the process. Nothing here takes a lock, since the work can be slow and a fork must not wait for it.
class Directories {
 public:
  explicit Directories(const Identity& identity) : identity_(identity) {}

  CallResult<const char*> rank_dir();
  CallResult<const char*> scratch();
  CallResult<const char*> resume_from();

 private:
  const Identity& identity_;
  std::atomic<bool> has_rank_dir_ = false;
  std::atomic<const std::optional<std::string>*> latest_ = nullptr;
};

}  // namespace dlrun::client
