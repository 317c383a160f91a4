#pragma once

// torchrun's logs: their places, which streams go there, and the prefix of a line.

#include <string>

#include "protocol/messages.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

inline constexpr std::string_view kNoLogs = "/dev/null";

bool chooses(const StreamChoice& choice, int local_rank, Stream stream);
bool chooses_any(const StreamChoice& choice);

// What --tee puts before a worker's lines.
std::string line_prefix(const TorchrunOptions& options, const NodePlan& node, int local_rank);

// Holds one folder for each local rank. No two nodes or runs share it.
std::string attempt_folder(const std::string& directory, const JobSpec& job, const NodePlan& node, int attempt);

// TORCHELASTIC_ERROR_FILE: under --log-dir, else in the rank's scratch folder. Empty with --log-dir /dev/null.
std::string error_file_path(const RankContext& context);

}  // namespace dlrun
