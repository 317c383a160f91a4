#pragma once

#include "agent/preload/warm_parent.hpp"
#include "base/result.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// As much as the kernel reads for a #! line.
std::string read_start_of_program(const std::string& path);

// Absent if the job's program is not Python. `command` is that of prepare_node. It may block.
std::optional<PythonCommand> python_command_of(const JobSpec& job, const Command& command);

// What --preload needs on this node, or why it cannot be used. Likewise.
Result<PreloadSetup> find_preload_setup(const JobSpec& job, const Command& command);

}  // namespace dlrun
