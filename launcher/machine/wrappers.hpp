// The commands of --wrap, on a node.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "machine/python_command.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

struct Wrapping {
  std::vector<Wrapper> commands;        // Outermost first. Each begins with a path, and is followed by the program.
  std::vector<Wrapper> modules;         // `python -m cProfile`, which is followed by the script, without `python`.
  std::optional<PythonCommand> python;  // The program's.
  std::string binary;                   // The file that the program's process executes.
};

// `command` is that of prepare_node. Any node may get any rank, so each needs every wrapper. It may block.
Result<Wrapping> find_wrappers(const JobSpec& job, const Command& command, const std::string& host);

// These two leave the command of a rank without such a wrapper as it is. Call them in this order.
Command inside_modules(const Wrapping& wrapping, const RankContext& rank, Command command);
Command inside_commands(const Wrapping& wrapping, const RankContext& rank, Command command);

}  // namespace dlrun
