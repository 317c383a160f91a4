// The user's launchers on this host.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/bytes.hpp"

namespace dlrun::ctl {

struct Answer {
  std::string job;
  Fields fields;       // As in protocol.hpp; never empty.
  pid_t launcher = 0;  // Known only on its own host.
};

// Asks the job with this id, or each job if `job` is empty. Another user's socket is told nothing and counts for none.
std::vector<Answer> ask_here(const std::string& job, const Fields& request);

}  // namespace dlrun::ctl
