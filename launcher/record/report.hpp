#pragma once

#include "record/history.hpp"

namespace dlrun {

// That of --report. docs/failures.md describes it, and docs/guards.md the keys that come from the write guards.
Json make_report(const History& history);

// "ok", "failed" or "stopped" for one that has ended, and otherwise "running" or "lost".
std::string status_of(const History& history);
std::string status_of(const History& history, const PastAttempt& attempt);

}  // namespace dlrun
