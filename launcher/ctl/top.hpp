// dlrun-ctl top.
#pragma once

#include "ctl/job_watch.hpp"

namespace dlrun::ctl {

// Gives what is left to print on stdout: the table, if that is no terminal. A thread may still be running afterwards,
// so end with _exit.
Result<std::string> top(JobWatch job);

}  // namespace dlrun::ctl
