// dlrun-ctl attach.
#pragma once

#include "ctl/follower.hpp"

namespace dlrun::ctl {

// Shows the recent output and follows it, and passes signals on. It ends the process, with the job's status if the job
// has ended.
[[noreturn]] void attach(FollowedJob job);

// The same for a dlrun whose job has got another head, and so has kept only what this terminal has not shown.
[[noreturn]] void attach_from_start(const std::string& job);

}  // namespace dlrun::ctl
