#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/environment.hpp"
#include "job/spec.hpp"

namespace dlrun {

// Whether a variable says which devices a process may use. Such a value means nothing on another node.
bool is_device_mask(std::string_view name);

// Whether a launcher sets it to tell one process who it is. A worker that inherited it would take a wrong rank.
bool is_outer_identity(std::string_view name);

// The user's variables that hold on every node.
Environment forwardable(const Environment& user);

// What all the workers of a node start from: the agent's own variables, then the user's, then -x and --env-file.
// HOME and TMPDIR replace the node's own only where `is_writable_directory` accepts them.
Environment node_environment(Environment own, const JobSpec& job,
                             const std::function<bool(const std::string&)>& is_writable_directory);

}  // namespace dlrun
