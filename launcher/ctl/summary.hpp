// A job's history in words, for the terminal and the page. Any text in it may be a rank's.
#pragma once

#include "record/account.hpp"

namespace dlrun::ctl {

using Rows = std::vector<std::vector<std::string>>;  // The first has the headings.

std::string command_of(const History& history);
// "2026-01-31 23:59:59 UTC".
std::string describe_moment(Milliseconds time);
// "attempt 2", or "attempt 0 after requeue 1".
std::string label_of(const PastAttempt& attempt);
// "job 3fa9c2d1e07b: failed, with status 7".
std::string headline_of(const History& history);

// A row for each of kUses.
Rows time_rows(const Account& account);
Rows attempt_rows(const History& history);

struct Trouble {
  std::string heading;
  std::vector<std::string> lines;
};

// Each failure with its cause, and each stall and straggler, in the order of the attempts.
std::vector<Trouble> troubles_of(const History& history);

// All of that, in printable lines.
std::string summarise(const History& history);

}  // namespace dlrun::ctl
