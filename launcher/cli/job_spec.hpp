#pragma once

#include <vector>

#include "base/result.hpp"
#include "cli/request.hpp"

namespace dlrun {

Result<JobSpec> make_job_spec(const Request& request, const Environment& environment, std::vector<Note>& notes);

}  // namespace dlrun
