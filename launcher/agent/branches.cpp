#include "agent/branches.hpp"

#include <algorithm>

#include "agent/uplink.hpp"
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

// ssh itself delivers bytes intact.
std::string explain_broken_stdio(const std::string& reason) {
  if (reason != Channel::kDamaged && reason != Channel::kForeign) return reason;
  return "another process wrote to the agent's stdout; silence what the shell's start-up files run in the background";
}

}  // namespace

Branches::Branches(int first, int end, int fan_out, Timeouts timeouts, Handlers handlers)
    : fan_out_(fan_out), timeouts_(timeouts), handlers_(std::move(handlers)) {
  for (const auto& branch : divide_into_branches(first, end, fan_out)) children_.push_back({branch});
  range_count_ = std::ssize(children_);
}

void Branches::attach(int head, std::vector<Member> members, std::shared_ptr<Link> link) {
  Child& child = children_[index_of(head)];
  if (child.done) return;
  child.unsent.insert(child.unsent.begin(), {head, Adopt{head, std::move(members), fan_out_, timeouts_}});
  child.link = std::move(link);
  const auto greet = [this, &child] {
    for (const auto& envelope : std::exchange(child.unsent, {})) child.link->send(envelope);
    child.link->keep_alive(timeouts_.node);
  };
  const auto on_broken = [this, &child](const std::string& reason) {
    lose(child,
         child.dial || child.is_guest || added_.contains(child.branch.head) ? reason : explain_broken_stdio(reason));
  };
  child.link->set_handlers({.on_open = greet,
                            .on_message = [this, &child](Envelope envelope) { receive(child, std::move(envelope)); },
                            .on_broken = on_broken});
  if (child.link->is_open()) greet();
}

void Branches::attach_guest(int agent, std::string name, std::shared_ptr<Link> link) {
  children_[index_of(agent)].is_guest = true;
  attach(agent, {{std::move(name)}}, std::move(link));
}

void Branches::dial(int head, std::vector<Member> members, const Secret& secret) {
  Child& child = children_[index_of(head)];
  if (child.done) return;
  const Contact contact = members.front().contact;
  const auto on_done = [this, &child, branch = std::move(members)](const std::vector<Route>& routes,
                                                                   std::shared_ptr<Link> link) {
    if (!link) return lose(child, describe_failed_calls(routes, branch.front().contact.port));
    if (!link->is_open()) return lose(child, std::string(Link::kClosedByPeer));
    attach(child.branch.head, branch, std::move(link));
  };
  child.dial = std::make_unique<Dial>(contact, secret, timeouts_.node, 0, on_done);
}

void Branches::add_child(int agent) {
  added_[agent] = children_.size();
  children_.push_back({{agent, agent + 1}});
}

void Branches::send(const Envelope& envelope) {
  for (auto& child : children_) {
    if (child.done || (envelope.agent != kEveryAgent && !child.branch.holds(envelope.agent))) continue;
    if (child.link && child.link->is_open()) {
      child.link->send(envelope);
    } else {
      child.unsent.push_back(envelope);
    }
  }
}

void Branches::grant_credit() {
  for (auto& child : children_) grant_credit(child);
}

void Branches::close() {
  for (auto& child : children_) retire(child);
}

std::size_t Branches::index_of(int agent) const {
  if (const auto added = added_.find(agent); added != added_.end()) return added->second;
  const auto holder = std::partition_point(children_.begin(), children_.begin() + range_count_,
                                           [&](const Child& child) { return child.branch.end <= agent; });
  return holder - children_.begin();
}

void Branches::receive(Child& child, Envelope envelope) {
  if (!child.branch.holds(envelope.agent)) return;
  if (std::holds_alternative<Finished>(envelope.message)) {
    retire(child);
    return handlers_.on_branch_done();
  }
  // An agent that gives up says why before it leaves.
  if (const auto* lost = std::get_if<Lost>(&envelope.message); lost != nullptr && envelope.agent == child.branch.head) {
    return lose(child, lost->reason);
  }
  if (const auto* output = std::get_if<Output>(&envelope.message)) child.owed_credit += cost_of(*output);
  handlers_.on_message(std::move(envelope));
  grant_credit(child);
}

void Branches::grant_credit(Child& child) const {
  if (!child.link || child.owed_credit < kOutputWindow / 4 || !handlers_.has_room()) return;
  child.link->send({child.branch.head, Credit{std::exchange(child.owed_credit, 0)}});
}

void Branches::lose(Child& child, const std::string& reason) {
  if (child.link) child.link->close();
  retire(child);
  int depth = 1;
  for (int size = child.branch.end - child.branch.head; size > 1; size = (size - 2) / fan_out_ + 1) ++depth;
  handlers_.on_message({child.branch.head, Lost{reason, child.branch.end, depth}});
  handlers_.on_branch_done();
}

void Branches::retire(Child& child) {
  if (std::exchange(child.done, true)) return;
  ++done_count_;
  if (child.link) child.is_guest ? child.link->set_handlers({}) : child.link->close();
  child.link.reset();
  child.dial.reset();
  child.unsent.clear();
}

}  // namespace dlrun
