// Reaches the jobs that this machine has started over ssh, by their routes.json, when none of their processes is here.
#pragma once

#include <string>

#include "ctl/search.hpp"

namespace dlrun::ctl {

// Adds those that run and are not among `found`. Of one that has ended, it fetches the journal. `name` is an id, or
// empty for all.
void find_over_ssh(const std::string& name, Findings& found);

// Completes the output.log of a job whose journal was fetched. It does nothing for any other.
Result<> fetch_output(const std::string& job);

}  // namespace dlrun::ctl
