#pragma once

#include <functional>
#include <string>

#include "os/event_loop.hpp"

namespace dlrun {

// Feeds the launcher's stdin to one rank, a piece at a time.
class RankInput {
 public:
  // `on_taken` asks for the next piece. It is not called again once the rank has closed its stdin.
  RankInput(Descriptor pipe, std::function<void()> on_taken);

  // Empty `bytes` end the input.
  void feed(std::string bytes);

 private:
  void write();

  Watch pipe_;
  std::function<void()> on_taken_;
  std::string unwritten_;
};

}  // namespace dlrun
