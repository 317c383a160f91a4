#pragma once

#include <functional>
#include <memory>

#include "os/background.hpp"
#include "os/event_loop.hpp"
#include "workers/feature.hpp"

namespace dlrun::store {

// While dlrun hosts the store, PyTorch starts no server, not even for a script that names an address of its own. Its
// ranks then call that address in silence for ten minutes or more, unless the hooks are there to put it right. So while
// the store has had no client, this looks now and then for a process of this node that has loaded PyTorch without
// them and shows signs of another address, and says so.
class WrongAddressWarning {
 public:
  WrongAddressWarning(const NodeContext& context, std::function<bool()> store_was_used);

 private:
  void look();

  const NodeContext& context_;
  std::function<bool()> store_was_used_;
  BackgroundTasks background_;
  Milliseconds interval_;
  Timer timer_;
};

}  // namespace dlrun::store
