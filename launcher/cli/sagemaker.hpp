#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"

namespace dlrun {

// The hosts with which `own` trains, by the variables of SageMaker's training toolkit. The first is the master.
// SM_HOSTS also lists instance groups that do something else, such as serving data.
std::vector<std::string> sagemaker_hosts(const Environment& environment, const std::string& own);

}  // namespace dlrun
