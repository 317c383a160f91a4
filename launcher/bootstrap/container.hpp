// With Apptainer, a node has one more dlrun, which stays on the host:
//
//   dlrun ── Apptainer ─┬─ watchdog ── agent ── ranks
//                       └─ squashfuse
//
// It passes its standard streams and its signals in, and clears up after Apptainer.
#pragma once

#include <string>
#include <string_view>

#include "agent/agent.hpp"

namespace dlrun {

// The argument of the dlrun inside.
inline constexpr std::string_view kContainedFlag = "--contained";

// As run_node, but in the container of an encoded plan (container/plan.hpp).
int run_node_in_container(AgentMode mode, const std::string& encoded_plan);

int run_contained_node();

}  // namespace dlrun
