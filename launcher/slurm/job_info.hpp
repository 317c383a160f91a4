#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "plan/plan.hpp"

namespace dlrun {

struct NodeInfo {
  int component;
  std::int64_t end_time;  // 0 without a time limit.
  int gpu_count;
  std::string other_gres;
};

using JobInfo = std::map<std::string, NodeInfo, std::less<>>;

// Reads what dlrun-slurm-info prints; info_main.cpp describes the lines.
Result<JobInfo> parse_job_info(std::string_view text);

// The same lines, from what `scontrol --details show job` prints about `job` and its other components.
std::string job_info_from_scontrol(std::string_view text, std::string_view job);

// Adds what only Slurm's controller knows: each host's GPUs and component, and the job's end. `program_path` is
// dlrun-slurm-info, which suits one release of Slurm. Where that is missing or fails, scontrol is asked. Without an
// answer, `hosts` comes back unchanged and `note` says why. Hosts that are not part of the job are left alone. It
// blocks, as capture_output does.
HostSet add_job_info(HostSet hosts, const Environment& environment, const std::string& program_path, std::string& note);

}  // namespace dlrun
