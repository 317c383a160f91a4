#pragma once

#include <optional>
#include <string>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "base/time.hpp"
#include "client/job.hpp"
#include "nccl/library.hpp"

namespace dlrun::nccl {

struct Settings {
  std::optional<Milliseconds> timeout = 10 * kMinute;
  int ranks_per_root = 256;  // Above this, NCCL paces the connections to a root.
};

Result<Settings> read_settings(const Environment& environment);

struct Request {
  std::string name;                        // Empty for none.
  std::optional<client::Timeout> timeout;  // Absent for the default.
  std::string config;                      // The bytes of an ncclConfig_t; empty for none.
};

// Makes a communicator over all ranks.
//
// In a round, every rank reports to rank 0, which broadcasts its verdict. The first round checks the ranks against each
// other, and its verdict is the id or, in a large job, the count of roots. Their ids then take a second round. A rank
// that has failed still takes part, so that all get the same error and none is left waiting in NCCL. No id is made
// before the checks have passed, since each holds a thread and a port until it is used.
client::CallResult<void*> bootstrap(client::Job& job, const Library& library, Request request);

}  // namespace dlrun::nccl
