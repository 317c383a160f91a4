#include "rendezvous/client.hpp"

#include <algorithm>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/background.hpp"
#include "os/interfaces.hpp"
#include "os/spawn.hpp"
#include "outer/munge.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kCallTimeout = 4 * kSecond;
constexpr Milliseconds kLeaderTimeout = 2 * kMinute;

// The leader's first port is nearly always free, and the others then belong to other programs, which should be left in
// peace.
constexpr int kRoundsOnFirstPort = 8;

}  // namespace

Contact own_contact(std::uint64_t id, int port, const InterfaceFilter& filter) {
  Contact contact{id, port};
  for (const auto& interface : list_interfaces()) {
    if (filter.admits(interface)) contact.addresses.push_back(interface.address);
  }
  return contact;
}

RendezvousClient::RendezvousClient(const RendezvousOptions& rendezvous, Handlers handlers, Pace pace,
                                   std::vector<std::string> joined_at)
    : rendezvous_(rendezvous),
      handlers_(std::move(handlers)),
      longest_pause_(pace.longest_pause),
      joined_at_(std::move(joined_at)),
      shows_credential_(rendezvous.by_munge),
      pause_([this] { look_up(); }) {
  pause_.start(pace.first_pause);
}

std::string RendezvousClient::describe() const {
  const std::string endpoint = format("{} port {}", rendezvous_.endpoint.at(0), rendezvous_.ports.at(0));
  return connection_.link ? format("the dlrun at {} waits for other nodes", endpoint)
                          : format("cannot reach a dlrun at {}: {}", endpoint, problem_);
}

void RendezvousClient::look_up() {
  const auto resolve = [endpoint = rendezvous_.endpoint] {
    std::vector<std::string> addresses;
    for (const auto& name : endpoint) {
      for (auto& address : resolve_host(name)) addresses.push_back(std::move(address));
    }
    const OwnNames own_names;
    const bool is_own =
        std::any_of(addresses.begin(), addresses.end(), [&](auto& it) { return own_names.includes(it); });
    return std::pair(addresses, is_own);
  };
  background_.run(resolve, [this](const auto& found) {
    const auto& [addresses, is_own] = found;
    if (addresses.empty()) return try_again("the name does not resolve");
    connection_.endpoint = addresses;
    if (!is_own || !handlers_.on_local_endpoint()) call(addresses);
  });
}

void RendezvousClient::call(const std::vector<std::string>& addresses) {
  unanswered_ = rounds_ < kRoundsOnFirstPort ? 1 : rendezvous_.ports.size();
  dials_.clear();
  for (std::size_t index = 0; index < unanswered_; ++index) call_port(rendezvous_.ports[index], addresses);
}

void RendezvousClient::call_port(int port, const std::vector<std::string>& addresses) {
  dials_.push_back(std::make_unique<Dial>(
      Contact{kRendezvousId, port, addresses}, rendezvous_.secret.value_or(Secret()), kCallTimeout, 0,
      [this, port](const std::vector<Route>& routes, auto link) { on_called(port, routes, std::move(link)); }));
}

// The name has passed to another host, such as a new pod, which refuses calls until its dlrun has started.
bool RendezvousClient::has_endpoint_moved() const {
  const auto is_new = [&](const std::string& address) { return std::ranges::count(joined_at_, address) == 0; };
  return !joined_at_.empty() && std::ranges::any_of(connection_.endpoint, is_new);
}

void RendezvousClient::on_referral(const Member& leader) {
  std::exchange(connection_.link, nullptr)->close();
  if (leader.contact.addresses.empty()) return try_again("its leader has no address");
  problem_ = format("{} leads the job now, and does not answer", printable(leader.name));
  unanswered_ = 1;
  call_port(leader.contact.port, leader.contact.addresses);
}

void RendezvousClient::on_called(int port, const std::vector<Route>& routes, std::shared_ptr<Link> link) {
  if (link && link->is_open()) {
    dials_.clear();
    connection_.link = std::move(link);
    const auto receive = [this](auto envelope) { on_message(std::move(envelope)); };
    connection_.link->set_handlers(
        {.on_link_message = receive, .on_order = receive, .on_broken = [this](const std::string& reason) {
           if (!connection_.welcome) try_again(reason);
         }});
    refused_since_.reset();
    JoinRequest request = rendezvous_.self;
    if (shows_credential_) request.credential = make_credential(Channel::Role::kCaller, connection_.link->session());
    connection_.link->send({.message = std::move(request)});
    return connection_.link->keep_alive(kLeaderTimeout);
  }
  std::string problem = problem_;
  if (port == rendezvous_.ports[0]) problem = link ? std::string(Link::kClosedByPeer) : routes[0].failure;
  const Milliseconds now = monotonic_now();
  const bool has_shut = problem == error_text(ECONNREFUSED) && !has_endpoint_moved();
  refused_since_ = has_shut ? std::optional(refused_since_.value_or(now)) : std::nullopt;
  if (rendezvous_.is_rejoining && refused_since_ && now - *refused_since_ >= rendezvous_.port_handover.value_or(0) &&
      (rendezvous_.ports.size() == 1 || rounds_ > kRoundsOnFirstPort)) {
    return handlers_.on_result(
        {Error{format("the job on {} has ended without {}", rendezvous_.endpoint[0], rendezvous_.self.host)}, true});
  }
  if (problem == Channel::kOtherSecret && rendezvous_.ports.size() == 1) {
    return handlers_.on_result(
        {Error{format("the dlrun at {} port {} has another secret than {}, or only one of them has any",
                      rendezvous_.endpoint[0], port, rendezvous_.self.host),
               "give every node the same DLRUN_SECRET or secret file, and two jobs different ports"}});
  }
  if (problem == Channel::kOtherSecret) problem = "the dlrun there has another secret";
  if (problem == Link::kClosedByPeer)
    problem = "it hangs up, as a job does that has all its nodes, or another program or release of dlrun";
  problem_ = problem;
  if (--unanswered_ == 0) try_again(problem);
}

void RendezvousClient::on_message(AnyEnvelope envelope) {
  if (connection_.welcome) return connection_.messages.push_back(std::move(envelope));
  auto* answer = std::get_if<LinkEnvelope>(&envelope);
  if (answer == nullptr) return;
  if (auto* welcome = std::get_if<JoinAccepted>(&answer->message)) return on_welcome(std::move(*welcome));
  if (const auto* referral = std::get_if<Adopt>(&answer->message); referral != nullptr && !referral->members.empty())
    return on_referral(referral->members[0]);
  auto* result = std::get_if<JoinResult>(&answer->message);
  if (result == nullptr) return;
  connection_.link->close();
  if (result->wants_credential && !shows_credential_ && has_munge()) {
    shows_credential_ = true;
    return try_again("it asks for a credential");
  }
  if (result->other_job && rendezvous_.ports.size() > 1) return try_again("another job has that port");
  // The leader may not yet have noticed that this node's old link is dead.
  if (result->failure && (result->try_again || (rendezvous_.is_rejoining && !result->other_job)))
    return try_again(result->failure->message);
  handlers_.on_result(std::move(*result));
}

void RendezvousClient::on_welcome(JoinAccepted welcome) {
  const auto proved = rendezvous_.by_munge
                          ? check_credential(welcome.credential, Channel::Role::kCallee, connection_.link->session())
                          : Done{};
  if (proved) {
    connection_.welcome = std::move(welcome);
    return handlers_.on_welcome();
  }
  connection_.link->close();
  handlers_.on_result({Error{format("the dlrun at {} cannot show that it is this user's: {}", rendezvous_.endpoint[0],
                                    proved.error().message),
                             "nodes that do not share Slurm's MUNGE need the same DLRUN_SECRET"},
                       true});
}

void RendezvousClient::try_again(std::string problem) {
  problem_ = std::move(problem);
  connection_.link.reset();
  pause_.start(std::min(Milliseconds{2} << std::min(rounds_++, 10), longest_pause_));
}

}  // namespace dlrun
