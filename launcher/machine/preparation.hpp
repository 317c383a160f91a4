#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "os/spawn.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// Checks all that can be checked before any worker of the job starts. It touches file systems, so it may block.
// The command is that of every worker, before its arguments and its rank's variables are added.
Result<Command> prepare_node(const JobSpec& job, const std::string& host);

// Its first part: the directory, the variables and the limits, without the program and what dlrun adds.
Result<Command> base_command(const JobSpec& job, const std::string& host);

// This process's variables and limits, as the job's workers would get them here.
Environment own_node_environment(const JobSpec& job);
std::vector<ResourceLimit> own_node_limits(const JobSpec& job);

// For the workers, and for the logs and output files that this process makes. Call it before any of them.
void adopt_umask(const JobSpec& job);

// The path of another program, which is looked for as the job's own is.
Result<std::string> find_program(const std::string& name, const Command& command, const std::string& host);

Error explain_spawn_failure(const Command& command, SpawnFailure failure);

}  // namespace dlrun
