#pragma once

#include "base/result.hpp"
#include "job/spec.hpp"
#include "preload/warm_parent.hpp"

namespace dlrun {

// What --preload needs on this node, or why it cannot be used. `command` is that of prepare_node. It may block.
Result<PreloadSetup> find_preload_setup(const JobSpec& job, const Command& command);

}  // namespace dlrun
