#include "admission/admission.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <climits>
#include <set>
#include "base/format.hpp"

namespace dlrun::store {
namespace {

constexpr int kAcceptsPerTurn = 128;
constexpr Milliseconds kPause = 50;

int descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
}

// The agent must still be able to start its workers, serve their other calls, save a checkpoint and read /proc.
int descriptors_to_spare(int limit, int workers) { return std::min(limit / 4, 64 + 8 * workers); }

}  // namespace

Acceptor::Acceptor(const NodeContext& context, std::string service_name, Descriptor listener,
                   std::function<void(std::vector<Caller>)> on_callers)
    : context_(context),
      service_name_(std::move(service_name)),
      on_callers_(std::move(on_callers)),
      listener_(std::move(listener), [this] { accept_callers(); }),
      resumption_([this] { resume_if_room(); }),
      limit_(descriptor_limit()),
      ceiling_(limit_ - descriptors_to_spare(limit_, context.node.workers)) {
  listen(listener_.descriptor(), INT_MAX);  // Every rank calls at once, so queue as many as net.core.somaxconn allows.
  listener_.want({.read = true});
}

void Acceptor::accept_callers() {
  std::vector<Caller> callers;
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    sockaddr_storage storage{};
    auto& client = reinterpret_cast<sockaddr&>(storage);
    socklen_t size = sizeof storage;
    const int number = accept4(listener_.descriptor(), &client, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (number < 0) {
      if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) pause();
      break;
    }
    const int on = 1;
    setsockopt(number, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    callers.push_back({Descriptor(number), endpoints_of(number, client)});
    if (number + 1 >= ceiling_) {  // The kernel gives the lowest that is free.
      pause();
      break;
    }
  }
  on_callers_(std::move(callers));
}

void Acceptor::pause() {
  listener_.want({});
  resumption_.start(kPause);
}

void Acceptor::resume_if_room() {
  const Descriptor lowest_free(dup(listener_.descriptor()));
  if (lowest_free && lowest_free.get() < ceiling_) return listener_.want({.read = true});
  resumption_.start(kPause);
  pollfd queue{listener_.descriptor(), POLLIN, 0};
  if (told_of_shortage_ || poll(&queue, 1, 0) <= 0) return;
  told_of_shortage_ = true;
  context_.report(
      Warning{format("{} on {} has no file descriptor for another client, so new ones wait\n"
                     "hint: raise the hard limit on open files there (ulimit -Hn), which is {}",
                     service_name_, context_.node.host, limit_)});
}

namespace {

constexpr std::size_t kMostPerQuestion = 1024;  // Bounds the time that the answer takes on the node's loop.

}  // namespace

Admission::Admission(const NodeContext& context, std::string topic, std::string service_name, Descriptor listener,
                     Handlers handlers)
    : context_(context),
      topic_(std::move(topic)),
      service_name_(std::move(service_name)),
      handlers_(std::move(handlers)) {
  if (!listener) return;
  acceptor_.emplace(context, service_name_, std::move(listener),
                    [this](std::vector<Caller> callers) { examine(std::move(callers)); });
}

void Admission::on_peer_message(const PeerMessage& message) {
  if (message.topic != topic_ || message.fields.size() != 2) return;
  const std::string& verb = message.fields[0];
  const std::string& records = message.fields[1];
  if (verb == "vouch") {
    std::vector<Owner> owners;
    for (const auto& endpoints : unpack<Endpoints>(records)) owners.push_back(owners_.find(endpoints));
    context_.send_to_peer(topic_, message.from, {"vouched", pack(owners)});
  } else if (verb == "vouched") {
    auto callers = std::exchange(questions_[message.from].asked, {});
    auto owners = unpack<Owner>(records);
    owners.resize(callers.size());
    ask(message.from);
    for (std::size_t index = 0; index < callers.size(); ++index) decide(std::move(callers[index]), owners[index]);
  } else if (verb == "addresses?") {
    context_.send_to_peer(topic_, message.from, {"addresses", pack(own_addresses())});
  } else if (verb == "addresses" && lists_awaited_ > 0U) {
    for (const auto& address : unpack<Address>(records)) nodes_.try_emplace(address, message.from);
    --*lists_awaited_;
    examine(std::exchange(unplaced_, {}));
  }
}

void Admission::examine(std::vector<Caller> callers) {
  std::set<int> to_ask;
  for (Caller& caller : callers) {
    const auto node_rank = node_at(caller.endpoints.client);
    caller.node_rank = node_rank.value_or(0);
    if (node_rank == context_.node.node_rank) {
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
  lists_awaited_ = context_.world.hosts.size();
  context_.send_to_peer(topic_, kEveryNode, {"addresses?", ""});
}

// Where nodes have an address in common, as for docker0, a call from it can only be this node's own.
std::optional<int> Admission::node_at(const Address& address) {
  if (address.is_loopback()) return context_.node.node_rank;
  if (nodes_.empty()) {
    for (const auto& own : own_addresses()) nodes_.try_emplace(own, context_.node.node_rank);
    for (int node_rank = 0; node_rank < std::ssize(context_.world.addresses); ++node_rank) {
      if (const auto chosen = Address::parse(context_.world.addresses[node_rank]))
        nodes_.try_emplace(*chosen, node_rank);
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
  context_.send_to_peer(topic_, node_rank, {"vouch", pack(endpoints)});
}

void Admission::decide(Caller caller, const Owner& owner) {
  const std::string& host = context_.world.hosts[caller.node_rank];
  switch (owner.kind) {
    case Owner::Kind::kCannotTell:
      if (!std::exchange(told_of_fallback_, true)) {
        context_.report(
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
