#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "controller/actions.hpp"
#include "head/console.hpp"
#include "head/meeting.hpp"

namespace dlrun {

// A job that is fully decided, but for what only its nodes can tell. --dry-run prints it; a launch runs it.
struct Launch {
  std::string source;
  std::optional<std::int64_t> end_time;
  JobSettings settings;
  TransportOptions transport;
  std::vector<Via> ways;  // How each host is reached.
  Console::Style style;
  std::optional<std::string> report_path;
  std::optional<Meeting> meeting;  // If the nodes join. The hosts are then known only once they have met.
};

}  // namespace dlrun
