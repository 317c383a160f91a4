#pragma once

#include <optional>
#include <string>

#include "base/time.hpp"

namespace dlrun {

// torchrun's flags for nodes that find each other, as they were given.
struct JoinOptions {
  std::optional<int> node_rank;
  std::optional<std::string> master_address;
  std::optional<std::string> endpoint_host;  // Of --rdzv-endpoint, without brackets.
  std::optional<int> endpoint_port;
  bool is_dynamic = false;  // --rdzv-backend c10d: the nodes need no --node-rank.
  bool standalone = false;
  std::optional<bool> is_host;
  std::optional<Milliseconds> timeout;    // For the other nodes to arrive.
  std::optional<Milliseconds> last_call;  // For more than the fewest nodes to arrive.
  std::optional<std::string> secret_file;
};

}  // namespace dlrun
