#pragma once

#include <functional>
#include <memory>

#include "agent/serve/service.hpp"
#include "os/event_loop.hpp"

namespace dlrun::store {

// While dlrun hosts the store, PyTorch starts no server, not even for a script that names an address of its own. Its
// ranks then call that address in silence for ten minutes or more. So while the store has had no client, this looks
// now and then for a process of this node that has loaded PyTorch and shows signs of another address, and says so.
class StrayWatch {
 public:
  StrayWatch(const Venue& venue, std::function<bool()> store_was_used);

 private:
  void look();

  const Venue& venue_;
  std::function<bool()> store_was_used_;
  std::shared_ptr<StrayWatch*> presence_;  // Tells a thread's result whether this object still exists.
  Milliseconds interval_;
  Timer timer_;
};

}  // namespace dlrun::store
