#pragma once

#include <array>
#include <string>

#include "preload/traits.hpp"

namespace dlrun {

// What the imports wrote to stdout and to stderr.
using ImportOutput = std::array<std::string, 2>;

// A fork of the warm parent that the agent has adopted, and that waits to be told which rank it is. Dropping this ends
// it.
struct Blank {
  pid_t pid = 0;
  Descriptor socket;
};

// Like spawn, it does not wait. `head` is that of PythonCommand.
Child make_rank(Blank blank, const RankStart& rank, std::size_t head, const ImportOutput& output, Streams streams);

}  // namespace dlrun
