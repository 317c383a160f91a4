#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/serve/service.hpp"
#include "agent/serve/store/endpoints.hpp"
#include "os/event_loop.hpp"

namespace dlrun::store {

struct Caller {
  Descriptor socket;  // Non-blocking.
  Endpoints endpoints;
  int node_rank = 0;  // Known once the caller has been admitted.
};

// Accepts TCP connections for as long as that leaves the agent enough descriptors for its other work. After that,
// callers wait in the kernel's queue, and the user is told once.
class Acceptor {
 public:
  Acceptor(const Venue& venue, std::string service_name, Descriptor listener,
           std::function<void(std::vector<Caller>)> on_callers);

 private:
  void accept_callers();
  void pause();
  void resume_if_room();

  const Venue& venue_;
  std::string service_name_;
  std::function<void(std::vector<Caller>)> on_callers_;
  Watch listener_;
  Timer resumption_;
  int limit_;
  int ceiling_;  // The descriptors from here up to the limit are spared.
  bool told_of_shortage_ = false;
};

}  // namespace dlrun::store
