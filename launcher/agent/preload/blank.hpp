#pragma once

#include <array>
#include <map>
#include <set>
#include <string>

#include "agent/preload/traits.hpp"

namespace dlrun {

// What each rank is told of the imports.
struct Imports {
  std::array<std::string, 2> output;                   // To stdout and to stderr.
  std::map<std::string, std::set<std::string>> reads;  // By top-level package.
};

// A fork of the warm parent that the agent has adopted, and that waits to be told which rank it is. Dropping this ends
// it.
struct Blank {
  pid_t pid = 0;
  Descriptor socket;
};

// Like spawn, it does not wait. `head` is that of PythonCommand.
Child make_rank(Blank blank, const RankStart& rank, std::size_t head, const Imports& imports, Streams streams);

}  // namespace dlrun
