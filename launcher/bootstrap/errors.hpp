#pragma once

// What a bootstrap's stderr and exit status mean. `errors` is its last lines of stderr, each on a new, indented line.

#include <optional>
#include <string>
#include <string_view>

#include "bootstrap/bootstrap.hpp"

namespace dlrun {

struct FailedTasks {
  std::string nodes;  // In Slurm's notation.
  Error error;
};

// srun outlives a task that fails to start, and tells of it only on stderr. Absent if `line` is about something else.
std::optional<FailedTasks> explain_failed_task(std::string_view line, const std::string& errors);

// Whether a line of srun's is the user's business: the queue, and Slurm's reasons for ending a job.
bool is_srun_notice(std::string_view line);

// Pyxis follows the cause of a failure with many lines that say nothing more.
bool is_pyxis_noise(std::string_view line);

// Whether sshd hung up before it greeted the client, as one does that has too many callers.
bool was_rejected(const std::string& errors);

// Why srun, which was to reach `nodes`, ended before the job started.
Error explain_srun_exit(const std::string& nodes, int wait_status, const std::string& errors);

// The same for the bootstrap of a single host.
Error explain_host_exit(const Bootstrap& bootstrap, const Host& host, int wait_status, const std::string& errors);

}  // namespace dlrun
