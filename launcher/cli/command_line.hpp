// Two jobs may meet at one port, and without an id only their command lines tell them apart.
#pragma once

#include <optional>
#include <string>

#include "cli/request.hpp"
#include "protocol/enrolment.hpp"

namespace dlrun {

// The program, its arguments, and the options that change what it does. `host` is this node's name.
CommandLine own_command_line(const Request& request, const std::string& host, const Environment& environment);

// The first word in which they differ by more than each node's own rank or name. It may lie just past the end of one.
std::optional<std::size_t> first_difference(const CommandLine& own, const CommandLine& other);

}  // namespace dlrun
