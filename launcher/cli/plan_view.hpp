#pragma once

#include <string>

#include "base/result.hpp"
#include "root/launch.hpp"

namespace dlrun {

// The plan as far as it can be known without starting anything. It fails for counts that can never fit.
Result<Plan> foresee_plan(const Launch& launch);

std::string plan_as_table(const Launch& launch, const Plan& plan);

// Shows only the variables that dlrun sets, since the user's may hold secrets.
std::string plan_as_json(const Launch& launch, const Plan& plan);

}  // namespace dlrun
