// The controller's findings as JSON, in the keys that the journal and the report have for them.
#pragma once

#include "controller/actions.hpp"
#include "head/secrets.hpp"
#include "record/events.hpp"

namespace dlrun {

Json outcome_as_json(const Outcome& outcome, int exit_status, const Secrets& secrets);
Json result_as_json(const AttemptRecord& record, const Secrets& secrets);
Json straggler_as_json(const Straggler& straggler);
Json findings_as_json(const Findings& findings);

}  // namespace dlrun
