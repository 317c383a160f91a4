#pragma once

#include <string>
#include <utility>
#include <vector>

#include "protocol/spec.hpp"

namespace dlrun {

// The values of the job's variables that are named like credentials. A rank may print one as it fails, and a report
// gets passed around.
class Secrets {
 public:
  explicit Secrets(const JobSpec& job);

  // Puts $NAME in the place of each.
  std::string hide_in(std::string text) const;

  // Printable words, which also lack the value of each argument that is named like a credential, such as --api-key.
  std::vector<std::string> shown_command(const Program& program) const;

 private:
  std::vector<std::pair<std::string, std::string>> named_values_;  // The longest value first: it may hold another.
};

}  // namespace dlrun
