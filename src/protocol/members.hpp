#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dlrun {

// Where an agent listens. The id tells it from another agent that answers at the same address.
struct Contact {
  std::uint64_t id = 0;
  int port = 0;
  std::vector<std::string> addresses;
};

struct Member {
  std::string name;
  Contact contact;
  std::string key;  // What the agent and the head have agreed on. Its first parent calls it with that.
};

}  // namespace dlrun
