#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "base/result.hpp"
#include "os/spawn.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// A script's #! line.
struct HashBang {
  std::vector<std::string> command;  // As the kernel splits it: a path, and at most one argument.
  std::string interpreter;           // That path, or the name that env is to look for.
};

// `start` is the beginning of a file.
std::optional<HashBang> parse_hash_bang(std::string_view start);

// A command line that runs a Python program.
struct PythonCommand {
  std::vector<std::string> interpreter;  // Its path and options, as a command of its own.
  std::size_t head = 0;                  // How many words come before the program's own arguments.
  std::string script;                    // With -c, both are empty.
  std::string module;
};

// `start` is the beginning of the file at `path`, for its #! line. Absent if the command is not Python, or has Python
// read its program from stdin.
std::optional<PythonCommand> parse_python_command(const std::string& path, const std::vector<std::string>& arguments,
                                                  std::string_view start);

// As much as the kernel reads for a #! line.
std::string read_start_of_program(const std::string& path);

// Absent if the job's program is not Python. `command` is that of prepare_node. It may block.
std::optional<PythonCommand> python_command_of(const JobSpec& job, const Command& command);

struct PreloadSetup {
  PythonCommand python;
  std::string library;  // These three as LD_PRELOAD and PYTHONPATH can name them.
  std::string folder;
  std::string guard_library;
};

// What --preload needs on this node, or why it cannot be used. Likewise.
Result<PreloadSetup> find_preload_setup(const JobSpec& job, const Command& command);

}  // namespace dlrun
