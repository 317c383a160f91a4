#pragma once

#include <vector>

#include "base/result.hpp"
#include "cli/request.hpp"

namespace dlrun {

// Resolves --output-dir, and refuses the flags that need it when it is missing.
Result<OutputOptions> resolve_output_options(const Request& request, const JobSpec& job,
                                             const Environment& environment);

Result<JobSpec> make_job_spec(const Request& request, const Environment& environment, std::vector<Note>& notes);

}  // namespace dlrun
