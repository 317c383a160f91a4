#include "tree/branches.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

std::string describe_failed_calls(const std::vector<Route>& routes, int port) {
  std::vector<std::string> failures;
  failures.reserve(routes.size());
  for (const auto& route : routes) failures.push_back(format("{} ({})", route.target, route.failure));
  return format("its agent cannot be reached on TCP port {} of {}", port, join_briefly(failures));
}

}  // namespace

Branches::Branches(std::vector<Branch> branches, int fan_out, Timeouts timeouts, std::string secret, Handlers handlers)
    : fan_out_(fan_out),
      timeouts_(timeouts),
      secret_(std::move(secret)),
      handlers_(std::move(handlers)),
      router_(std::move(branches)) {
  for (const auto& branch : router_.branches()) children_.push_back({branch});
}

void Branches::add_member(int agent, Member member) {
  Child& child = child_of(agent);
  if (child.done) return;
  child.members[agent] = std::move(member);
  child.is_complete = std::ssize(child.members) == child.branch.end - child.branch.first;
  if (!child.is_complete) return;
  const auto& [first, callee] = *child.members.begin();
  if (auto stdio = handlers_.stdio_link ? handlers_.stdio_link(first, callee) : nullptr) {
    child.is_on_stdio = true;
    return adopt(child, std::move(stdio));
  }
  const auto on_dialled = [this, &child, port = callee.contact.port](const auto& routes, auto link) {
    if (!link) return lose(child, describe_failed_calls(routes, port));
    if (!link->is_open()) return lose(child, std::string(AbstractLink::kClosedByPeer));
    adopt(child, std::move(link));
  };
  child.dial = handlers_.dial(callee, timeouts_.node, on_dialled);
}

void Branches::bypass(int agent) {
  Child& whole = child_of(agent);
  const auto [first, end] = whole.branch;
  if (whole.done || whole.is_complete || end - first == 1) return;
  for (int other = first; other < end; ++other) {
    add_child(other);
    for (const auto& order : whole.unsent) {
      if (order.agent == kEveryAgent || order.agent == other) children_.back().unsent.push_back(order);
    }
  }
  retire(whole);
  for (auto& [other, member] : std::exchange(whole.members, {})) add_member(other, std::move(member));
}

void Branches::add_child(int agent) {
  router_.add_child(agent);
  children_.push_back({{agent, agent + 1}});
}

void Branches::attach(int agent, Member member, std::shared_ptr<AbstractLink> link) {
  Child& child = child_of(agent);
  if (child.done) return;
  child.members[agent] = std::move(member);
  adopt(child, std::move(link));
}

void Branches::attach_follower(int agent, std::string name, std::shared_ptr<AbstractLink> link) {
  child_of(agent).is_follower = true;
  attach(agent, {std::move(name)}, std::move(link));
}

void Branches::adopt(Child& child, std::shared_ptr<AbstractLink> link) {
  const auto on_link_message = [this, &child](const LinkEnvelope& envelope) {
    if (!child.branch.holds(envelope.agent) || !std::holds_alternative<Finished>(envelope.message)) return;
    retire(child);
    handlers_.on_branch_done();
  };
  const auto on_broken = [this, &child](const std::string& reason) {
    lose(child, child.is_on_stdio ? handlers_.explain_broken_stdio(reason) : reason);
  };
  child.link = std::move(link);
  child.link->set_handlers({.on_open = [this, &child] { greet(child); },
                            .on_link_message = on_link_message,
                            .on_report = [this, &child](ReportEnvelope report) { receive(child, std::move(report)); },
                            .on_broken = on_broken});
  if (child.link->is_open()) greet(child);
}

void Branches::greet(Child& child) {
  Adopt adoption{child.branch.first, {},      fan_out_,
                 timeouts_,          secret_, handlers_.head_state ? handlers_.head_state() : HeadState()};
  for (auto& [agent, member] : std::exchange(child.members, {})) adoption.members.push_back(std::move(member));
  child.link->send({child.branch.first, std::move(adoption)});
  for (const auto& order : std::exchange(child.unsent, {})) child.link->send(order);
  child.link->keep_alive(timeouts_.node);
  if (timeouts_.rejoin > 0) child.link->keep_lease({.own_age = handlers_.lease_age});
}

void Branches::hang_up(const std::vector<int>& agents) {
  const auto is_listed = [&](Branch branch) {
    return std::ranges::lower_bound(agents, branch.end) - std::ranges::lower_bound(agents, branch.first) ==
           branch.end - branch.first;
  };
  for (auto& child : children_) {
    if (is_listed(child.branch)) retire(child);
  }
}

void Branches::send(const OrderEnvelope& order) {
  router_.route(order, [this](std::size_t child, const auto& part) { deliver(children_[child], part); });
}

void Branches::send_together(std::vector<OrderEnvelope> orders) {
  const auto deliver_run = [this](std::size_t index, const std::vector<OrderEnvelope>& run) {
    Child& child = children_[index];
    const bool prepares =
        std::ranges::any_of(run, [](const auto& order) { return std::holds_alternative<Prepare>(order.message); });
    if (child.link && child.link->is_open() && !prepares) return child.link->send_together(run);
    for (const auto& order : run) deliver(child, order);
  };
  router_.route_together(
      std::move(orders), [this](std::size_t child, const auto& part) { deliver(children_[child], part); }, deliver_run);
}

void Branches::grant_credit() {
  for (auto& child : children_) grant_credit(child);
}

std::optional<Milliseconds> Branches::unconfirmed(int agent) const {
  const auto index = router_.child_of(agent);
  if (!index) return std::nullopt;
  const Child& child = children_[*index];
  if (child.branch.first != agent || !child.link || !child.link->is_open()) return std::nullopt;
  return child.link->unconfirmed();
}

void Branches::close() {
  for (auto& child : children_) retire(child);
}

void Branches::deliver(Child& child, const OrderEnvelope& order) const {
  if (child.done) return;
  if (child.link && child.link->is_open()) {
    // An attempt must not begin under a lease that ran out before the head had its voters back.
    if (timeouts_.rejoin > 0 && std::holds_alternative<Prepare>(order.message)) child.link->send_heartbeat();
    return child.link->send(order);
  }
  // A spare that comes late has no use for the attempts that it has missed.
  if (order.agent == kEveryAgent && std::holds_alternative<Prepare>(order.message))
    std::erase_if(child.unsent, [](const auto& old) { return !std::holds_alternative<Signal>(old.message); });
  child.unsent.push_back(order);
}

void Branches::receive(Child& child, ReportEnvelope envelope) {
  if (!child.branch.holds(envelope.agent)) return;
  // An agent that gives up says why before it leaves.
  if (const auto* lost = std::get_if<Lost>(&envelope.message);
      lost != nullptr && envelope.agent == child.branch.first) {
    return lose(child, lost->reason);
  }
  if (const auto* output = std::get_if<Output>(&envelope.message)) child.owed_credit += cost_of(*output);
  handlers_.on_report(std::move(envelope));
  grant_credit(child);
}

void Branches::grant_credit(Child& child) const {
  if (!child.link || child.owed_credit < kOutputWindow / 2 || !handlers_.has_room()) return;
  child.link->send({child.branch.first, Credit{std::exchange(child.owed_credit, 0)}});
}

void Branches::lose(Child& child, const std::string& reason) {
  const Milliseconds unheard = child.link ? child.link->unheard() : 0;
  if (child.link) child.link->close();
  retire(child);
  handlers_.on_report({child.branch.first, Lost{reason, child.branch.end, unheard}});
  handlers_.on_branch_done();
}

void Branches::retire(Child& child) {
  if (std::exchange(child.done, true)) return;
  ++done_count_;
  if (child.link) child.is_follower ? child.link->set_handlers({}) : child.link->close();
  child.link.reset();
  child.dial.reset();
  child.unsent.clear();
}

}  // namespace dlrun
