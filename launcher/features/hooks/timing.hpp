#pragma once

#include <map>
#include <optional>

#include "workers/feature.hpp"

namespace dlrun {

// Tells the head what its journal needs of the hooks' frames (head/recorder.hpp): when the training begins, a step now
// and then, and how long each save has held up its rank.
class Timing {
 public:
  explicit Timing(NodeContext& context) : context_(context) {}

  // In `saved`, it puts those milliseconds in the place of whether the main thread has made the save.
  void on_frame(int rank, Fields& fields);

 private:
  void on_step(const std::string& step, Milliseconds now);

  NodeContext& context_;
  std::map<int, Milliseconds> save_began_;  // By rank.
  std::optional<Milliseconds> first_step_;
  Milliseconds next_step_report_ = 0;
  std::string step_ = "0";
  bool has_framework_ = false;
};

}  // namespace dlrun
