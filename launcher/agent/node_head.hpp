#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "os/watchdog.hpp"

namespace dlrun {

// The argument of a head on a node. It reads its Inheritance from stdin.
inline constexpr std::string_view kNodeHeadFlag = "--successor";

// A head that an agent has started. It is a child of the agent's watchdog, so the end of an attempt does not kill it,
// and it can finish after the agent.
class NodeHead {
 public:
  // `on_exit` gets what the head has said on stderr.
  NodeHead(const std::string& inheritance, WatchdogLink& watchdog, std::function<void(Error)> on_exit);

 private:
  void read();

  std::function<void(Error)> on_exit_;
  std::string said_;
  Watch errors_;
};

}  // namespace dlrun
