#include "tree/router.hpp"

#include <algorithm>

namespace dlrun {

std::optional<OrderEnvelope> share_of(const Replies& replies, Branch branch) {
  const auto first = std::ranges::lower_bound(replies.addressees, branch.first, {}, &Addressee::agent);
  const auto end = std::ranges::lower_bound(replies.addressees, branch.end, {}, &Addressee::agent);
  if (first >= end) return std::nullopt;
  if (first + 1 == end) return OrderEnvelope{first->agent, Reply{first->clients, replies.fields}};
  return OrderEnvelope{kEveryAgent, Replies{{first, end}, replies.fields}};
}

void Router::add_child(int agent) {
  added_[agent] = branches_.size();
  branches_.push_back({agent, agent + 1});
}

std::optional<std::size_t> Router::child_of(int agent) const {
  if (const auto added = added_.find(agent); added != added_.end()) return added->second;
  const auto end = branches_.begin() + static_cast<std::ptrdiff_t>(range_count_);
  const auto holder = std::partition_point(branches_.begin(), end, [&](Branch branch) { return branch.end <= agent; });
  if (holder == end || !holder->holds(agent)) return std::nullopt;
  return holder - branches_.begin();
}

void Router::route(const OrderEnvelope& order, const Deliver& deliver) const {
  if (order.agent != kEveryAgent) {
    if (const auto child = child_of(order.agent)) deliver(*child, order);
    return;
  }
  const auto* replies = std::get_if<Replies>(&order.message);
  for (std::size_t child = 0; child < branches_.size(); ++child) {
    if (replies == nullptr) {
      deliver(child, order);
    } else if (const auto share = share_of(*replies, branches_[child])) {
      deliver(child, *share);
    }
  }
}

void Router::route_together(std::vector<OrderEnvelope> orders, const Deliver& deliver,
                            const DeliverRun& deliver_run) const {
  for (auto next = orders.begin(); next != orders.end();) {
    const auto child = child_of(next->agent);
    if (!child) {
      route(*next++, deliver);
      continue;
    }
    std::vector<OrderEnvelope> run;
    for (; next != orders.end() && child_of(next->agent) == child; ++next) run.push_back(std::move(*next));
    deliver_run(*child, run);
  }
}

}  // namespace dlrun
