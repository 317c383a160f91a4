// dlrun-ctl logs.
#pragma once

#include "ctl/follower.hpp"

namespace dlrun::ctl {

// Prints the output. Its status is not the job's.
inline Result<> logs(FollowedJob job, OutputFilter filter, bool follows) {
  const auto end = Follower(std::move(job), {.filter = std::move(filter), .follows = follows}).run();
  return end ? Result<>(Done{}) : end.error();
}

}  // namespace dlrun::ctl
