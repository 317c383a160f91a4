#include "agent/branches.hpp"

#include <algorithm>

#include "agent/uplink.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "wire/codec.hpp"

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

Branches::Branches(std::vector<Branch> branches, int fan_out, Timeouts timeouts, const Secret& secret,
                   Handlers handlers)
    : fan_out_(fan_out),
      timeouts_(timeouts),
      secret_(secret),
      handlers_(std::move(handlers)),
      router_(std::move(branches)) {
  for (const auto& branch : router_.branches()) children_.push_back({branch});
}

void Branches::attach(int head, std::vector<Member> members, std::shared_ptr<Link> link) {
  Child& child = children_[index_of(head)];
  if (child.done) return;
  child.unsent.insert(child.unsent.begin(),
                      {head, Adopt{head, std::move(members), fan_out_, timeouts_, as_string(secret_)}});
  child.link = std::move(link);
  const auto greet = [this, &child] {
    for (const auto& envelope : std::exchange(child.unsent, {})) child.link->send(envelope);
    child.link->keep_alive(timeouts_.node);
  };
  const auto on_broken = [this, &child](const std::string& reason) {
    lose(child, child.dial || child.is_guest || child.is_added ? reason : explain_broken_stdio(reason));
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

void Branches::dial(int head, std::vector<Member> members) {
  Child& child = children_[index_of(head)];
  if (child.done) return;
  const Member first = members.front();
  const auto on_done = [this, &child, branch = std::move(members)](const std::vector<Route>& routes,
                                                                   std::shared_ptr<Link> link) {
    if (!link) return lose(child, describe_failed_calls(routes, branch.front().contact.port));
    if (!link->is_open()) return lose(child, std::string(Link::kClosedByPeer));
    attach(child.branch.head, branch, std::move(link));
  };
  child.dial = std::make_unique<Dial>(first.contact, as_secret(first.key), timeouts_.node, 0, on_done);
}

void Branches::add_child(int agent) {
  router_.add_child(agent);
  children_.push_back({.branch = {agent, agent + 1}, .is_added = true});
}

void Branches::split(int head) {
  Child& whole = children_[index_of(head)];
  if (whole.done) return;
  for (int agent = head; agent < whole.branch.end; ++agent) {
    add_child(agent);
    for (const auto& order : whole.unsent) {
      if (order.agent == kEveryAgent || order.agent == agent) children_.back().unsent.push_back(order);
    }
  }
  retire(whole);
}

void Branches::hang_up(const std::vector<int>& agents) {
  const auto is_listed = [&](Branch branch) {
    return std::ranges::lower_bound(agents, branch.end) - std::ranges::lower_bound(agents, branch.head) ==
           branch.end - branch.head;
  };
  for (auto& child : children_) {
    if (is_listed(child.branch)) retire(child);
  }
}

void Branches::send(const Envelope& envelope) {
  router_.route(envelope, [this](std::size_t child, const Envelope& part) { deliver(children_[child], part); });
}

void Branches::send_together(std::vector<Envelope> envelopes) {
  router_.route_together(std::move(envelopes),
                         [this](std::size_t child, const Envelope& part) { deliver(children_[child], part); });
}

void Branches::grant_credit() {
  for (auto& child : children_) grant_credit(child);
}

void Branches::close() {
  for (auto& child : children_) retire(child);
}

void Branches::deliver(Child& child, const Envelope& envelope) {
  if (child.done) return;
  if (child.link && child.link->is_open()) return child.link->send(envelope);
  const auto* bundle = std::get_if<Bundle>(&envelope.message);
  if (bundle == nullptr) return keep(child, envelope);
  for (const auto& frame : bundle->frames) keep(child, decode(frame).value());
}

// A spare that comes late has no use for the attempts that it has missed.
void Branches::keep(Child& child, const Envelope& envelope) {
  if (envelope.agent == kEveryAgent && std::holds_alternative<Prepare>(envelope.message)) {
    std::erase_if(child.unsent, [](const Envelope& old) {
      return !std::holds_alternative<Adopt>(old.message) && !std::holds_alternative<Signal>(old.message);
    });
  }
  child.unsent.push_back(envelope);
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
  handlers_.on_message({child.branch.head, Lost{reason, child.branch.end, count_levels(child.branch, fan_out_)}});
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
