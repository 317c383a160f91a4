#include "controller/reservation.hpp"

#include <algorithm>

namespace dlrun {

Reservation::Reservation(Outbox& outbox, const Shape& shape, Plan& plan) : outbox_(outbox), shape_(shape) {
  for (NodePlan& node : plan.nodes) {
    if (!node.gpus || node.gpus->ids.empty()) continue;
    Reserve order{node.gpus->ids};
    order.offered.insert(order.offered.end(), node.gpus->unused.begin(), node.gpus->unused.end());
    order.count = std::min(node.workers * shape.gpus_per_worker.value_or(1), static_cast<int>(order.offered.size()));
    nodes_.push_back({&node, std::move(order)});
  }
  std::ranges::stable_sort(nodes_, {}, [](const Request& request) { return request.plan->host; });
  ask(0, nodes_.size());
}

void Reservation::ask(std::size_t first, std::size_t end) {
  for (std::size_t index = first; index < end; ++index) {
    Request& request = nodes_[index];
    request.order.may_wait = waits_;
    awaited_[request.plan->agent] = index;
    outbox_.send(request.plan->agent, request.order);
  }
}

void Reservation::on_reserved(int agent, const Reserved& answer) {
  const auto asked = awaited_.extract(agent);
  if (!asked) return;
  nodes_[asked.mapped()].answer = answer;
  if (std::exchange(waits_, false)) ask(asked.mapped() + 1, nodes_.size());
  if (!awaited_.empty()) return;

  const auto blocked = std::ranges::find_if(nodes_, [](const Request& request) { return !request.answer.is_taken; });
  if (blocked != nodes_.end()) {
    for (auto later = blocked + 1; later != nodes_.end(); ++later) outbox_.send(later->plan->agent, Reserve{});
    waits_ = true;
    const auto index = static_cast<std::size_t>(blocked - nodes_.begin());
    return ask(index, index + 1);
  }
  for (Request& request : nodes_) {
    if (!request.answer.ids.empty()) assign_gpus(*request.plan, std::move(request.answer.ids), shape_);
  }
}

}  // namespace dlrun
