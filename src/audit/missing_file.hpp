// Finds who took away the file that a rank died of. It goes by what was done, not by when: no clocks are compared, and
// the order in which nodes report does not matter.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "audit/ledger.hpp"
#include "plan/plan.hpp"

namespace dlrun {

struct Death {
  int rank = 0;
  std::vector<std::string> last_words;  // Printable.
  std::string last_miss;                // The path, if its last change to a file failed for want of it.
  std::string directory;
  std::function<bool(const Ledger::Use&)> shares_file;  // Whether the rank's node sees the file of this use.
};

std::optional<MissingFile> find_missing_file(const Death& death, const Ledger& ledger, const Plan& plan);

}  // namespace dlrun
