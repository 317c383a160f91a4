#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "plan/tree.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// What of these replies is for the branch; absent if nothing is.
std::optional<OrderEnvelope> share_of(const Replies& replies, Branch branch);

// Decides which of a parent's children get an order, and in what form. No I/O happens here.
class Router {
 public:
  using Deliver = std::function<void(std::size_t child, const OrderEnvelope&)>;
  using DeliverRun = std::function<void(std::size_t child, const std::vector<OrderEnvelope>&)>;

  // The branches are ascending. Children are numbered in that order.
  explicit Router(std::vector<Branch> branches) : branches_(std::move(branches)), range_count_(branches_.size()) {}

  // From now on this agent is a child of its own, with the next number.
  void add_child(int agent);

  const std::vector<Branch>& branches() const { return branches_; }
  std::optional<std::size_t> child_of(int agent) const;

  void route(const OrderEnvelope& order, const Deliver& deliver) const;
  // Neighbouring orders for one child go to `deliver_run`, so that they can travel together.
  void route_together(std::vector<OrderEnvelope> orders, const Deliver& deliver, const DeliverRun& deliver_run) const;

 private:
  std::vector<Branch> branches_;
  std::size_t range_count_;
  std::map<int, std::size_t> added_;
};

}  // namespace dlrun
