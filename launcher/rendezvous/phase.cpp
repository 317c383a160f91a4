#include "rendezvous/phase.hpp"

#include <unistd.h>

#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/sockets.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kFirstNotice = 10 * kSecond;

// A leader that has failed stays this long for those still on their way, who would otherwise wait out their timeout.
constexpr Milliseconds kTimeForStragglers = 3 * kSecond;

constexpr Milliseconds kNoticeInterval = 30 * kSecond;
// A follower outwaits the leader, which alone knows who is missing.
constexpr Milliseconds kFollowersExtraTime = 2 * kSecond;
// A takeover keeps the job's record, while a replacement at the endpoint would begin anew.
constexpr Milliseconds kTimeForElection = 7 * kSecond;

}  // namespace

RendezvousPhase::RendezvousPhase(const Launch& launch, const RendezvousOptions& rendezvous, Descriptor listener,
                                 const Descriptor& lifeline, FollowerVoter* voter,
                                 const std::vector<std::string>& joined_at)
    : launch_(launch),
      rendezvous_(rendezvous),
      voter_(voter),
      notice_([this] {
        const bool speaks = server_ || rendezvous_.outer.empty() || !client_->connection().link;
        if (speaks) say("still starting: " + describe());
        notice_.start(kNoticeInterval);
      }),
      timeout_([this] {
        if (failure_) return end(*failure_);
        if (server_ && server_->membership().has_quorum()) return start_job();
        if (voter_ != nullptr && voter_->has_leader_hung_up())
          return end(Error{format("the job has ended without {}: its leader has hung up", rendezvous_.self.host)});
        Error error{
            format("the nodes did not meet within {}: {}", describe_duration(rendezvous_.timeout), describe()),
            "start dlrun on every node, with one address and port that all can reach, or raise --start-timeout"};
        if (!last_rejection_.empty()) error.message += "\nturned away: " + last_rejection_;
        if (server_) server_->broadcast({error});
        end(std::move(error));
      }),
      last_call_([this] { start_job(); }) {
  watchdog_.emplace(duplicate(lifeline.get()), WatchdogLink::Handlers{[this](int signal) { on_signal(signal); },
                                                                      [this](ReceivedSignal signal) {
                                                                        if (signal.number == SIGTERM)
                                                                          on_signal(SIGTERM);
                                                                      },
                                                                      [this] { end(Error()); }});
  notice_.start(kFirstNotice);
  timeout_.start(rendezvous.timeout + kFollowersExtraTime);
  if (listener) {
    lead(std::move(listener));
    return;
  }
  // A leader calls the master's address as well, unless that is its own: another may be the leader there.
  const Result<> listening = rendezvous.role == RendezvousOptions::Role::kLeader ? listen() : Done{};
  if (server_ && rendezvous.ports.size() > 1) return;
  if (!listening && (rendezvous.ports.size() > 1 || !rendezvous.self.node_rank)) {
    end(listening);
    return;
  }
  if (!listening) {
    failure_ = listening.error();
    timeout_.start(kTimeForStragglers);
  }
  RendezvousClient::Pace pace = RendezvousClient::kUsualPace;
  if (voter != nullptr) voter->set_call_handler([this] { end(Done{}); });
  if (voter != nullptr && voter->successor().is_candidate()) pace.first_pause = kTimeForElection;
  client_.emplace(
      rendezvous,
      RendezvousClient::Handlers{.on_local_endpoint =
                                     [this] {
                                       if (rendezvous_.role == RendezvousOptions::Role::kLeaderIfLocal && listen())
                                         return true;
                                       return server_ != nullptr;
                                     },
                                 .on_result = [this](JoinResult result) { on_result(std::move(result)); },
                                 .on_welcome = [this] { on_welcome(); }},
      pace, joined_at);
}

Result<> RendezvousPhase::wait() {
  if (!result_) run_event_loop();
  watchdog_.reset();
  if (voter_ != nullptr) voter_->set_call_handler(nullptr);
  if (server_) client_.reset();  // Whoever answers at the master's address from now on has no say in this job.
  return result_.value();
}

Result<> RendezvousPhase::listen() {
  std::string problem;
  for (const int port : rendezvous_.ports) {
    auto listener = listen_on_port(port);
    if (!listener) {
      problem = listener.error().message;
      continue;
    }
    lead(std::move(*listener));
    return Done{};
  }
  return Error{format("cannot listen on port {} of {}: {}", rendezvous_.ports[0], rendezvous_.self.host, problem),
               "is another job there? Choose another port with --master-port or --rdzv-endpoint"};
}

void RendezvousPhase::lead(Descriptor listener) {
  if (!rendezvous_.secret && !rendezvous_.by_munge) {
    say(format("the nodes meet without a secret, so anyone who can reach {} could join the job; set DLRUN_SECRET{}",
               rendezvous_.self.host, rendezvous_.outer == "srun" ? ", or use srun --mpi=pmix" : " on every node"));
  }
  timeout_.start(rendezvous_.timeout);
  server_ = std::make_unique<RendezvousServer>(
      std::move(listener), rendezvous_,
      RendezvousServer::Handlers{.on_change = [this] { on_membership_change(); },
                                 .on_conflict = [this](Error error) { fail(std::move(error)); },
                                 .on_rejected =
                                     [this](const std::string& text) {
                                       say("turned away: " + text);
                                       last_rejection_ = text;
                                     },
                                 .on_superseded = [this](const std::string& host) { on_superseded(host); }});
  on_membership_change();
}

void RendezvousPhase::on_membership_change() {
  if (result_) return;
  if (failure_) return fail(*failure_);
  if (server_->membership().is_full()) return last_call_.start(0);
  if (!server_->membership().has_quorum()) return last_call_.stop();
  if (!last_call_.is_running()) last_call_.start(rendezvous_.last_call);
}

void RendezvousPhase::start_job() {
  auto nodes = server_->membership().arrange(launch_.settings.shape);
  if (!nodes) return fail(nodes.error());
  nodes_ = std::move(*nodes);
  if (!rendezvous_.outer.empty() && !server_->membership().is_full()) say("starting without some tasks: " + describe());
  if (!rendezvous_.stays_open) server_->stop_listening();
  end(Done{});
}

// With is_host on several nodes, the one at the endpoint is the leader.
void RendezvousPhase::on_welcome() {
  if (!result_) server_.reset();
  end(Done{});
}

void RendezvousPhase::on_superseded(const std::string& host) {
  say(format("the job is running already, and {} has taken over as its leader; this node joins it", host));
  end(Done{});
}

void RendezvousPhase::on_result(JoinResult result) {
  if (!result.failure) return;
  if (server_) server_->broadcast(result);
  if (!rendezvous_.outer.empty() && !result.other_job) result.failure->message.clear();
  end(*result.failure);
}

void RendezvousPhase::on_signal(int signal) {
  if (signal != SIGINT && signal != SIGTERM && signal != SIGHUP && signal != SIGQUIT) return;
  if (server_) server_->broadcast({stopped_by_signal(signal, rendezvous_.self.host).failure});
  end(*stopped_by_signal(signal, "").failure);
}

// The report comes before the followers hear of it, since mpirun ends every task as soon as one has failed.
void RendezvousPhase::fail(Error error) {
  if (!failure_) {
    write_all(STDERR_FILENO, as_own_lines(error));
    server_->broadcast({error});
    failure_ = Error{.status = error.status};
    last_call_.stop();
    timeout_.start(kTimeForStragglers);
  }
  if (server_->member_count() >= server_->membership().expected_members()) end(*failure_);
}

void RendezvousPhase::end(Result<> result) {
  if (!result_) result_ = std::move(result);
  for (Timer* timer : {&notice_, &timeout_, &last_call_}) timer->stop();
  stop_event_loop();
}

void RendezvousPhase::say(const std::string& text) const {
  if (launch_.style.verbosity != Verbosity::kQuiet) write_all(STDERR_FILENO, as_own_lines(text));
}

std::string RendezvousPhase::describe() const {
  return server_ ? server_->membership().describe() : client_->describe();
}

}  // namespace dlrun
