#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/environment.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// A pattern that ends in '*' stands for every name with that beginning.
bool matches(std::string_view name, std::initializer_list<std::string_view> patterns);

// Whether a variable says which devices a process may use. Such a value means nothing on another node.
bool is_device_mask(std::string_view name);

// Whether a launcher sets it to tell one process who it is. A worker that inherited it would take a wrong rank.
bool is_outer_identity(std::string_view name);

// The user's variables that hold on every node.
Environment forwardable(const Environment& user);

// Those that no --export holds back: Slurm's, as under srun, and dlrun's own.
Environment always_exported(Environment user);

// Those that a limited --export lets through, besides Slurm's.
std::vector<std::string> exported_names(const JobSpec& job);

// What an agent on the user's own machine starts with if --export limits the variables, so that its workers get no more
// than those of other nodes.
Environment as_at_login(Environment user);

// Whether a shell can have a variable of this name.
bool is_shell_name(std::string_view name);

// Whether it is one of the folders that every PATH has, such as /usr/bin.
bool is_system_folder(std::string_view folder);

// Whether a variable of the user's means something on this node.
using VariableTest = std::function<bool(const std::string& name, const std::string& value)>;

// What all the workers of a node start from: the agent's own variables, then those of the user's that `applies`
// accepts, then -x and --env-file. With `python_folder`, the agent's Python environment in that folder stays active.
Environment node_environment(Environment own, const JobSpec& job, const VariableTest& applies,
                             const std::string& python_folder = "");

}  // namespace dlrun
