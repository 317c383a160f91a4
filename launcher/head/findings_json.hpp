// The keys of --report that come from --audit-writes and --writer-only; docs/guards.md describes them.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "audit/findings.hpp"

namespace dlrun {

void add_findings(nlohmann::ordered_json& report, const Findings& findings);

}  // namespace dlrun
