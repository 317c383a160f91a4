#pragma once

#include <string>

#include "os/background.hpp"
#include "os/event_loop.hpp"
#include "workers/feature.hpp"

namespace dlrun {

// Tells the user if PyTorch runs in a Python that has not loaded the hooks, since their saves are then unprotected.
// It looks ever more seldom, until it has seen PyTorch.
class MissingHooksWarning {
 public:
  explicit MissingHooksWarning(const NodeContext& context);

 private:
  void look();

  const NodeContext& context_;
  Milliseconds interval_ = 2 * kSecond;
  BackgroundTasks background_;
  Timer timer_;
};

}  // namespace dlrun
