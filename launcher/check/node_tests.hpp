// The tests of --check that run on a node, each in a short-lived process with the workers' variables.

#pragma once

#include <functional>

#include "protocol/check.hpp"

namespace dlrun {

// That process's main function.
int run_check_child();

inline constexpr const char* kTheNode = "the node";

// The variable in which the head hands kAllReduce the library that kDevices has found.
inline constexpr const char* kNcclLibraryVariable = "DLRUN_CHECK_NCCL";

CheckAnswer test_files(JobSpec job);
CheckAnswer leave_mark(const JobSpec& job, const std::string& name);
CheckAnswer find_mark(const JobSpec& job, const std::string& name);
CheckAnswer test_devices(const JobSpec& job);
CheckAnswer test_network(const JobSpec& job, const NodePlan& node);
CheckAnswer all_reduce(const std::string& id, const std::function<void(const std::string& id)>& on_id);

}  // namespace dlrun
