#include "rendezvous/approach.hpp"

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

constexpr Milliseconds kCallLimit = 4 * kSecond;
constexpr Milliseconds kLongestPause = 500;
constexpr Milliseconds kHostSilence = 2 * kMinute;

// The host's first port is nearly always free, and the others then belong to strangers, who should be left in peace.
constexpr int kRoundsOnFirstPort = 8;

}  // namespace

Approach::Approach(const Meeting& meeting, Handlers handlers)
    : meeting_(meeting),
      handlers_(std::move(handlers)),
      shows_credential_(meeting.by_munge),
      pause_([this] { look_up(); }) {
  pause_.start(0);
}

std::string Approach::describe() const {
  const std::string place = format("{} port {}", meeting_.place.at(0), meeting_.ports.at(0));
  return reception_.link ? format("the dlrun at {} waits for other nodes", place)
                         : format("cannot reach a dlrun at {}: {}", place, problem_);
}

void Approach::look_up() {
  run_in_background([this, alive = std::weak_ptr(alive_), place = meeting_.place]() -> std::function<void()> {
    std::vector<std::string> addresses;
    for (const auto& name : place) {
      for (auto& address : resolve_host(name)) addresses.push_back(std::move(address));
    }
    const OwnNames own_names;
    const bool is_own =
        std::any_of(addresses.begin(), addresses.end(), [&](auto& it) { return own_names.includes(it); });
    return [this, alive, addresses, is_own] {
      if (alive.expired()) return;
      if (addresses.empty()) return try_again("the name does not resolve");
      if (!is_own || !handlers_.on_own_place()) call(addresses);
    };
  });
}

void Approach::call(const std::vector<std::string>& addresses) {
  unanswered_ = rounds_ < kRoundsOnFirstPort ? 1 : meeting_.ports.size();
  dials_.clear();
  for (std::size_t index = 0; index < unanswered_; ++index) {
    const int port = meeting_.ports[index];
    dials_.push_back(std::make_unique<Dial>(
        Contact{kLobbyId, port, addresses}, meeting_.secret.value_or(Secret()), kCallLimit, 0,
        [this, port](const std::vector<Route>& routes, auto link) { on_called(port, routes, std::move(link)); }));
  }
}

void Approach::on_called(int port, const std::vector<Route>& routes, std::shared_ptr<Link> link) {
  if (link && link->is_open()) {
    dials_.clear();
    reception_.link = std::move(link);
    const auto receive = [this](auto envelope) { on_message(std::move(envelope)); };
    reception_.link->set_handlers(
        {.on_link_message = receive, .on_order = receive, .on_broken = [this](const std::string& reason) {
           if (!reception_.welcome) try_again(reason);
         }});
    refused_since_.reset();
    Enrol enrol = meeting_.self;
    if (shows_credential_) enrol.credential = make_credential(Channel::Role::kCaller, reception_.link->session());
    reception_.link->send({.message = std::move(enrol)});
    return reception_.link->keep_alive(kHostSilence);
  }
  std::string problem = problem_;
  if (port == meeting_.ports[0]) problem = link ? std::string(Link::kClosedByPeer) : routes[0].failure;
  const Milliseconds now = monotonic_now();
  refused_since_ = problem == error_text(ECONNREFUSED) ? std::optional(refused_since_.value_or(now)) : std::nullopt;
  if (meeting_.is_return && refused_since_ && now - *refused_since_ >= meeting_.port_handover.value_or(0) &&
      (meeting_.ports.size() == 1 || rounds_ > kRoundsOnFirstPort)) {
    return handlers_.on_verdict(
        {Error{format("the job on {} has ended without {}", meeting_.place[0], meeting_.self.host)}, true});
  }
  if (problem == Channel::kOtherSecret && meeting_.ports.size() == 1) {
    return handlers_.on_verdict(
        {Error{format("the dlrun at {} port {} has another secret than {}, or only one of them has any",
                      meeting_.place[0], port, meeting_.self.host),
               "give every node the same DLRUN_SECRET or secret file, and two jobs different ports"}});
  }
  if (problem == Channel::kOtherSecret) problem = "the dlrun there has another secret";
  if (problem == Link::kClosedByPeer)
    problem = "it hangs up, as a job does that has all its nodes, or another program or release of dlrun";
  problem_ = problem;
  if (--unanswered_ == 0) try_again(problem);
}

void Approach::on_message(AnyEnvelope envelope) {
  if (reception_.welcome) return reception_.messages.push_back(std::move(envelope));
  auto* answer = std::get_if<LinkEnvelope>(&envelope);
  if (answer == nullptr) return;
  if (auto* welcome = std::get_if<Welcome>(&answer->message)) return on_welcome(std::move(*welcome));
  auto* verdict = std::get_if<Verdict>(&answer->message);
  if (verdict == nullptr) return;
  reception_.link->close();
  if (verdict->wants_credential && !shows_credential_ && has_munge()) {
    shows_credential_ = true;
    return try_again("it asks for a credential");
  }
  if (verdict->other_job && meeting_.ports.size() > 1) return try_again("another job has that port");
  // The host may not yet have noticed that this node's old link is dead.
  if (verdict->failure && (verdict->try_again || (meeting_.is_return && !verdict->other_job)))
    return try_again(verdict->failure->message);
  handlers_.on_verdict(std::move(*verdict));
}

void Approach::on_welcome(Welcome welcome) {
  const auto proved = meeting_.by_munge
                          ? check_credential(welcome.credential, Channel::Role::kCallee, reception_.link->session())
                          : Done{};
  if (proved) {
    reception_.welcome = std::move(welcome);
    return handlers_.on_welcome();
  }
  reception_.link->close();
  handlers_.on_verdict({Error{format("the dlrun at {} cannot show that it is this user's: {}", meeting_.place[0],
                                     proved.error().message),
                              "nodes that do not share Slurm's MUNGE need the same DLRUN_SECRET"},
                        true});
}

void Approach::try_again(std::string problem) {
  problem_ = std::move(problem);
  reception_.link.reset();
  pause_.start(std::min(Milliseconds{2} << std::min(rounds_++, 10), kLongestPause));
}

}  // namespace dlrun
