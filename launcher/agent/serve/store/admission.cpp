#include "agent/serve/store/admission.hpp"

#include <set>

#include "agent/serve/store/packing.hpp"
#include "base/format.hpp"

namespace dlrun::store {
namespace {

constexpr std::size_t kMostPerQuestion = 1024;  // Bounds the time that the answer takes on the node's loop.

}  // namespace

Admission::Admission(const Venue& venue, Topic topic, std::string service_name, Descriptor listener, Handlers handlers)
    : venue_(venue), topic_(topic), service_name_(std::move(service_name)), handlers_(std::move(handlers)) {
  if (!listener) return;
  acceptor_.emplace(venue, service_name_, std::move(listener),
                    [this](std::vector<Caller> callers) { examine(std::move(callers)); });
}

void Admission::on_peer_message(const PeerMessage& peer_message) {
  if (peer_message.topic != topic_ || peer_message.fields.size() != 2) return;
  const std::string& verb = peer_message.fields[0];
  const std::string& records = peer_message.fields[1];
  if (verb == "vouch") {
    std::vector<Owner> owners;
    for (const auto& endpoints : unpack<Endpoints>(records)) owners.push_back(owners_.find(endpoints));
    venue_.peer_message(topic_, peer_message.from, {"vouched", pack(owners)});
  } else if (verb == "vouched") {
    auto callers = std::exchange(questions_[peer_message.from].asked, {});
    auto owners = unpack<Owner>(records);
    owners.resize(callers.size());
    ask(peer_message.from);
    for (std::size_t index = 0; index < callers.size(); ++index) decide(std::move(callers[index]), owners[index]);
  } else if (verb == "addresses?") {
    venue_.peer_message(topic_, peer_message.from, {"addresses", pack(own_addresses())});
  } else if (verb == "addresses" && lists_awaited_ > 0U) {
    for (const auto& address : unpack<Address>(records)) nodes_.try_emplace(address, peer_message.from);
    --*lists_awaited_;
    examine(std::exchange(unplaced_, {}));
  }
}

void Admission::examine(std::vector<Caller> callers) {
  std::set<int> to_ask;
  for (Caller& caller : callers) {
    const auto node_rank = node_at(caller.endpoints.client);
    caller.node_rank = node_rank.value_or(0);
    if (node_rank == venue_.node.node_rank) {
      const Owner owner = owners_.find(caller.endpoints);
      decide(std::move(caller), owner);
    } else if (node_rank) {
      questions_[*node_rank].next.push_back(std::move(caller));
      to_ask.insert(*node_rank);
    } else if (lists_awaited_ == 0U) {
      std::string who = caller.endpoints.client.text() + ", which is not a node of this job";
      refuse(std::move(caller), std::move(who));
    } else {
      unplaced_.push_back(std::move(caller));
    }
  }
  for (const int node_rank : to_ask) ask(node_rank);
  if (unplaced_.empty() || lists_awaited_) return;
  lists_awaited_ = venue_.world.hosts.size();
  venue_.peer_message(topic_, kEveryNode, {"addresses?", ""});
}

// Where nodes have an address in common, as for docker0, a call from it can only be this node's own.
std::optional<int> Admission::node_at(const Address& address) {
  if (address.is_loopback()) return venue_.node.node_rank;
  if (nodes_.empty()) {
    for (const auto& own : own_addresses()) nodes_.try_emplace(own, venue_.node.node_rank);
    for (int node_rank = 0; node_rank < std::ssize(venue_.world.addresses); ++node_rank) {
      if (const auto chosen = Address::parse(venue_.world.addresses[node_rank])) nodes_.try_emplace(*chosen, node_rank);
    }
  }
  const auto found = nodes_.find(address);
  if (found == nodes_.end()) return std::nullopt;
  return found->second;
}

void Admission::ask(int node_rank) {
  auto& [asked, next] = questions_[node_rank];
  if (!asked.empty() || next.empty()) return;
  const auto end = next.begin() + static_cast<std::ptrdiff_t>(std::min(next.size(), kMostPerQuestion));
  asked.assign(std::make_move_iterator(next.begin()), std::make_move_iterator(end));
  next.erase(next.begin(), end);
  std::vector<Endpoints> endpoints;
  for (const Caller& caller : asked) endpoints.push_back(caller.endpoints);
  venue_.peer_message(topic_, node_rank, {"vouch", pack(endpoints)});
}

void Admission::decide(Caller caller, const Owner& owner) {
  const std::string& host = venue_.world.hosts[caller.node_rank];
  switch (owner.kind) {
    case Owner::Kind::kCannotTell:
      if (!std::exchange(told_of_fallback_, true)) {
        venue_.report(
            Warning{format("the kernel of {} does not tell who owns a connection, so {} goes by the address, "
                           "and admits every user of such a node",
                           host, service_name_)});
      }
      [[fallthrough]];
    case Owner::Kind::kThisUser:
      return handlers_.on_admitted(std::move(caller));
    case Owner::Kind::kOtherUser:
      return refuse(std::move(caller), format("another user (uid {}) on {}", owner.user, host));
    default:
      return refuse(std::move(caller),
                    format("a process on {} that has hung up or is in another network namespace", host));
  }
}

void Admission::refuse(Caller caller, std::string who) const {
  if (handlers_.on_refused) handlers_.on_refused(std::move(caller), std::move(who));
}

}  // namespace dlrun::store
