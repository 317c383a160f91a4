// The tests of --check that run on a node, each in a short-lived process with the workers' variables.

#pragma once

#include <functional>

#include "protocol/examination.hpp"

namespace dlrun {

// That process's main function.
int run_examination();

inline constexpr const char* kTheNode = "the node";

// The variable in which the head hands kAllReduce the library that kDevices has found.
inline constexpr const char* kNcclLibraryVariable = "DLRUN_CHECK_NCCL";

Examined examine_files(JobSpec job);
Examined leave_mark(const JobSpec& job, const std::string& name);
Examined find_mark(const JobSpec& job, const std::string& name);
Examined examine_devices(const JobSpec& job);
Examined examine_network(const JobSpec& job, const NodePlan& node);
Examined all_reduce(const std::string& id, const std::function<void(const std::string& id)>& on_id);

}  // namespace dlrun
