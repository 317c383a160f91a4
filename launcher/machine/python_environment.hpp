// Which Python environment a node's workers get. These functions touch file systems, so they may block.

#pragma once

#include <string>
#include "os/spawn.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// For up to a minute, NFS answers from its cache that a file is missing or not executable, whatever another host has
// done since. Opening makes it ask the server, so this opens the file and every folder on the way to it. It may block.
void revalidate(const std::string& absolute_path);

// The folder in which PATH leads to Python. Empty if that is the system's, or there is none.
std::string find_python_folder(const Environment& environment, const std::string& directory);

// The same for an environment that the node's start-up files have activated, if the workers are to keep it: the user
// has none, or the node lacks the user's.
std::string kept_python_folder(const JobSpec& job);

// Fails if the program is Python, and the node lacks the interpreter that the user means.
Result<> check_python(const JobSpec& job, const Command& command, const std::string& host);

// `error`, unless the program is missing because the node lacks the user's environment.
Error explain_missing_program(const JobSpec& job, const std::string& host, Error error);

// What the user should know of a node that lacks their environment and runs the job all the same. Usually empty.
std::string remark_on_python(const JobSpec& job, const Command& command);

}  // namespace dlrun
