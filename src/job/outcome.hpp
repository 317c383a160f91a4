#pragma once

#include <optional>
#include <string>

#include "base/result.hpp"
#include "job/messages.hpp"

namespace dlrun {

// How a job ended.
struct Outcome {
  std::optional<Error> failure;  // Absent on success. A failure without a message is reported by its status alone.
  std::optional<int> lost_agent;

  int exit_status() const { return failure ? failure->status : 0; }
};

// "rank 5 on gpu-02 (GPU 1) exited with status 1".
std::string describe_exit(const Exited& exited, const NodePlan& node);

Outcome rank_failed(const Exited& exited, const NodePlan& node, int others_running);

Outcome rank_aborted(const Aborted& aborted, const NodePlan& node);

// `host` is where the signal arrived, or empty for the launcher itself.
Outcome stopped_by_signal(int signal, const std::string& host);

Outcome node_lost(int agent, const std::string& host, const std::string& reason);

}  // namespace dlrun
