// What follows from the nodes' facts. Pure.
#pragma once

#include "check/checklist.hpp"
#include "controller/actions.hpp"

namespace dlrun {

// Whether each node can take its share of the job. Call it before the ranks are placed.
void judge_gpu_counts(const JobSettings& settings, const std::vector<CheckedNode>& nodes, Checklist& checklist);

// The rest. Call it last, since it also passes the subjects that have no finding.
void judge_facts(const JobSpec& job, const std::vector<CheckedNode>& nodes, Checklist& checklist);

}  // namespace dlrun
