#pragma once

#include <string>

#include "base/environment.hpp"
#include "plan/host.hpp"

namespace dlrun {

// Adds what only Slurm's controller knows: each host's GPUs and component, and the job's end. `program_path` is
// dlrun-slurm-info. If that is missing, fails or stalls, `hosts` comes back unchanged and `note` says why. Hosts that
// are not part of the job are left alone. It blocks, as capture_output does.
HostSet add_job_info(HostSet hosts, const Environment& environment, const std::string& program_path, std::string& note);

}  // namespace dlrun
