// Takes GPUs on all of an attempt's nodes, before anything else of the attempt holds a resource or counts time.
//
// All nodes are asked at once. If some have too few free, the job waits on the first of those by name, and holds
// nothing on the nodes after it. Every job does so, and so no two wait for each other.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "controller/actions.hpp"

namespace dlrun {

class Reservation {
 public:
  // Changes the plan's GPUs where other runs are in the way.
  Reservation(Outbox& outbox, const Shape& shape, Plan& plan);

  void on_reserved(int agent, const Reserved& answer);
  bool is_done() const { return awaited_.empty(); }

  // The node on which it waits for other runs.
  const NodePlan* waits_on() const { return waits_ ? nodes_[awaited_.begin()->second].plan : nullptr; }

 private:
  struct Request {
    NodePlan* plan;
    Reserve order;
    Reserved answer;
  };

  void ask(std::size_t first, std::size_t end);

  Outbox& outbox_;
  const Shape& shape_;
  std::vector<Request> nodes_;          // By name.
  std::map<int, std::size_t> awaited_;  // By agent, the position in `nodes_`.
  bool waits_ = false;
};

}  // namespace dlrun
