#include "controller/network_search.hpp"

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kProbeLimit = 8 * kSecond;  // Outlasts three lost SYNs.
constexpr Milliseconds kSettle = 200;              // What an address that swallows packets costs each round.

// If all nodes called the first at once, its backlog would overflow, and a lost SYN would make a good network look
// slow.
constexpr std::size_t kCallersAtOnce = 32;
constexpr Milliseconds kTimeForCallers = 8;

constexpr const char* kOpenFirewalls =
    "the nodes must accept TCP connections from each other on any port; check firewalls, routes and --iface";

bool has_arrived(const std::vector<Route>& routes) {
  return std::any_of(routes.begin(), routes.end(), [](const Route& route) { return !route.source.empty(); });
}

const Route* route_to(const std::vector<Route>& routes, const std::string& target) {
  const auto found = std::find_if(routes.begin(), routes.end(),
                                  [&](const Route& route) { return route.target == target && !route.source.empty(); });
  return found == routes.end() ? nullptr : &*found;
}

bool is_one_subnet(const NetworkSearch::Choice& choice) {
  return std::all_of(choice.begin(), choice.end(),
                     [&](const Interface& interface) { return choice[0].is_neighbour(interface.address); });
}

// Libraries take an interface's name, and use its first address.
bool is_first_of_name(const Interface& interface, const std::vector<Interface>& all) {
  return std::ranges::find(all, interface.name, &Interface::name)->address == interface.address;
}

}  // namespace

NetworkSearch::NetworkSearch(std::vector<Node> nodes, InterfaceFilter filter, bool one_machine, int past_rounds)
    : nodes_(std::move(nodes)),
      filter_(std::move(filter)),
      one_machine_(one_machine || nodes_.size() == 1),
      round_(past_rounds),
      reachability_(nodes_.size()) {}

NetworkSearch::Step NetworkSearch::begin() {
  if (one_machine_ && filter_.empty()) return {.result = Choice(nodes_.size(), {"lo", "127.0.0.1", 8})};
  for (const auto& node : nodes_) {
    if (offered_by(node).empty()) return {.result = no_interface(node, node.host)};
  }
  return one_machine_ ? on_one_machine() : survey();
}

NetworkSearch::Step NetworkSearch::on_one_machine() {
  const Interface chosen = offered_by(nodes_[0])[0];
  Reachability own{{chosen.address}};
  for (const auto& interface : tried_on(0)) own.reached.push_back(interface.address);
  reachability_.assign(nodes_.size(), own);
  return {.result = Choice(nodes_.size(), chosen)};
}

NetworkSearch::Step NetworkSearch::on_probed(int agent, const Probed& probed) {
  const auto node = std::lower_bound(nodes_.begin(), nodes_.end(), agent,
                                     [](const Node& known, int wanted) { return known.agent < wanted; });
  if (probed.round != round_ || node == nodes_.end() || node->agent != agent || awaited_ == 0) return {};
  const std::size_t index = node - nodes_.begin();
  answers_[index] = probed.routes;
  if (in_ring_) {
    const std::size_t next = (index + 1) % nodes_.size();
    ring_routes_[next] = probed.routes;
    std::erase_if(answers_[index], [&](const Route& route) { return !is_candidate(next, route.target); });
  }
  if (--awaited_ > 0) return {};
  return in_ring_ ? judge_ring() : judge_survey();
}

std::vector<NetworkSearch::Culprit> NetworkSearch::culprits() const {
  std::vector<Culprit> culprits;
  for (const auto& node : nodes_) {
    if (offered_by(node).empty()) culprits.push_back({node.agent, no_interface(node, "the node")});
  }
  if (!culprits.empty()) return culprits;

  std::vector<std::size_t> failed;
  for (std::size_t index = in_ring_ ? 0 : 1; index < answers_.size(); ++index) {
    if (!has_arrived(answers_[index])) failed.push_back(index);
  }
  // In the ring, each caller has reached the first node before.
  const bool blames_callee = in_ring_ || (failed.size() > 1 && failed.size() + 1 == nodes_.size());
  for (const std::size_t index : failed) {
    const Node& caller = nodes_[index];
    const Node& callee = nodes_[in_ring_ ? (index + 1) % nodes_.size() : 0];
    const auto& routes = answers_[index];
    const std::string why = routes.empty() ? "" : format(" at {} ({})", routes[0].target, routes[0].failure);
    const std::string text = blames_callee
                                 ? format("{} cannot reach it{}", in_ring_ ? caller.host : "another node", why)
                                 : format("it cannot reach {}{}", callee.host, why);
    culprits.push_back({(blames_callee ? callee : caller).agent, {text, kOpenFirewalls}});
  }
  return culprits;
}

NetworkSearch::Step NetworkSearch::survey() {
  Contact master{nodes_[0].contact.id, nodes_[0].contact.port};
  for (const auto& interface : offered_by(nodes_[0])) master.addresses.push_back(interface.address);
  ++round_;
  in_ring_ = false;
  awaited_ = nodes_.size() - 1;
  answers_.assign(nodes_.size(), {});
  Step step;
  for (std::size_t index = 1; index < nodes_.size(); ++index) {
    Probe probe = probe_of(master);
    probe.delay = static_cast<Milliseconds>(index / kCallersAtOnce) * kTimeForCallers;
    step.probes.push_back({nodes_[index].agent, std::move(probe)});
  }
  return step;
}

NetworkSearch::Step NetworkSearch::judge_survey() {
  for (std::size_t index = 1; index < nodes_.size(); ++index) {
    if (!has_arrived(answers_[index])) return {.result = unreachable(index, 0)};
  }
  candidates_.clear();
  for (const auto& master : offered_by(nodes_[0])) {
    Choice choice{master};
    while (choice.size() < nodes_.size()) {
      const Route* route = route_to(answers_[choice.size()], master.address);
      if (route == nullptr) break;
      choice.push_back(interface_for(nodes_[choice.size()], route->source));
    }
    if (choice.size() == nodes_.size()) {
      candidates_.push_back(std::move(choice));
    } else {
      last_failure_ = unreachable(choice.size(), 0);
    }
  }
  // Linux answers for all its addresses on any interface, so a fast network may only seem shared, by way of a router.
  std::stable_partition(candidates_.begin(), candidates_.end(), is_one_subnet);
  std::stable_partition(candidates_.begin(), candidates_.end(), [this](const Choice& choice) {
    return std::ranges::equal(choice, nodes_, is_first_of_name, {}, &Node::interfaces);
  });
  return candidates_.empty() ? retry_or_fail() : ring();
}

NetworkSearch::Step NetworkSearch::ring() {
  ++round_;
  in_ring_ = true;
  awaited_ = nodes_.size();
  ring_routes_.assign(nodes_.size(), {});
  Step step;
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    const std::size_t next = (index + 1) % nodes_.size();
    Contact target{nodes_[next].contact.id, nodes_[next].contact.port};
    for (const auto& interface : tried_on(next)) target.addresses.push_back(interface.address);
    step.probes.push_back({nodes_[index].agent, probe_of(std::move(target))});
  }
  return step;
}

bool NetworkSearch::is_candidate(std::size_t index, const std::string& address) const {
  return std::ranges::any_of(candidates_, [&](const Choice& choice) { return choice[index].address == address; });
}

// The candidates, and each interface's first address of either family.
std::vector<Interface> NetworkSearch::tried_on(std::size_t index) const {
  const auto offered = offered_by(nodes_[index]);
  std::vector<Interface> tried;
  std::set<std::pair<std::string, bool>> seen;
  for (const auto& interface : nodes_[index].interfaces) {
    const bool is_first = seen.emplace(interface.name, interface.is_ipv6()).second;
    const bool is_offered = std::ranges::count(offered, interface.name, &Interface::name) > 0;
    if ((is_first && is_offered && (one_machine_ || !interface.is_loopback())) ||
        is_candidate(index, interface.address))
      tried.push_back(interface);
  }
  return tried;
}

// One caller does not speak for all: on a network that only some nodes have, all but one of them are reached. So a
// failure also counts against the addresses of the same subnet or interface name, unless every node has reached theirs.
void NetworkSearch::note_reachability(const std::vector<const Choice*>& working) {
  std::set<std::string> failed_subnets;
  std::set<std::pair<std::string, bool>> failed_names;
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    for (const auto& interface : tried_on(index)) {
      if (route_to(ring_routes_[index], interface.address) != nullptr) continue;
      failed_subnets.insert(interface.subnet_key());
      failed_names.emplace(interface.name, interface.is_ipv6());
    }
  }
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    Reachability& found = reachability_[index];
    for (const Choice* choice : working) found.reached.push_back((*choice)[index].address);
    for (const auto& interface : tried_on(index)) {
      if (found.reaches(interface.address)) continue;
      const bool is_suspect = failed_subnets.contains(interface.subnet_key()) ||
                              failed_names.contains({interface.name, interface.is_ipv6()});
      (is_suspect ? found.unreached : found.reached).push_back(interface.address);
    }
    found.unreached.emplace_back("127.0.0.1");
  }
}

NetworkSearch::Step NetworkSearch::judge_ring() {
  std::vector<const Choice*> working;
  for (const auto& choice : candidates_) {
    const auto next = [&](std::size_t index) { return (index + 1) % nodes_.size(); };
    std::size_t index = 0;
    while (index < nodes_.size() && route_to(answers_[index], choice[next(index)].address) != nullptr) ++index;
    if (index == nodes_.size()) {
      working.push_back(&choice);
    } else {
      last_failure_ = unreachable(index, next(index));
    }
  }
  if (working.empty()) return retry_or_fail();
  note_reachability(working);
  return {.result = *working.front()};
}

// The first pass may have given up on a slow address too soon.
NetworkSearch::Step NetworkSearch::retry_or_fail() {
  if (std::exchange(is_retry_, true)) return {.result = *last_failure_};
  return survey();
}

Probe NetworkSearch::probe_of(Contact target) const {
  return {round_, std::move(target), kProbeLimit, is_retry_ ? kProbeLimit : kSettle};
}

std::vector<Interface> NetworkSearch::offered_by(const Node& node) const {
  std::vector<Interface> offered;
  for (const auto& interface : node.interfaces) {
    if (filter_.admits(interface) && (one_machine_ || !interface.is_loopback())) offered.push_back(interface);
  }
  return offered;
}

Interface NetworkSearch::interface_for(const Node& node, const std::string& source) const {
  const auto offered = offered_by(node);
  for (const auto& interface : offered) {
    if (interface.address == source) return interface;
  }
  return offered[0];
}

Error NetworkSearch::no_interface(const Node& node, std::string_view name) const {
  return {format("{} has no usable network interface{}; it has {}", name,
                 filter_.empty() ? "" : " that matches --iface " + quote(filter_.text()), describe(node.interfaces)),
          "--iface also takes a block such as 10.1.0.0/16, or a list such as eth0,ens3"};
}

Error NetworkSearch::unreachable(std::size_t from, std::size_t to) const {
  std::vector<std::string> failures;
  for (const auto& route : answers_[from]) {
    if (route.source.empty()) failures.push_back(format("{} ({})", route.target, route.failure));
  }
  return {format("the nodes share no network: {} cannot reach {} at {}", nodes_[from].host, nodes_[to].host,
                 join_briefly(failures)),
          kOpenFirewalls};
}

}  // namespace dlrun
