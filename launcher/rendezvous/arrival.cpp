#include "rendezvous/arrival.hpp"

#include <unistd.h>

#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "controller/actions.hpp"
#include "os/sockets.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kSlowMeeting = 10 * kSecond;

// A host that has failed stays this long for those still on their way, who would otherwise wait out their timeout.
constexpr Milliseconds kTimeForStragglers = 3 * kSecond;

constexpr Milliseconds kSlowMeetingReminder = 30 * kSecond;
// A guest outwaits the host, which alone knows who is missing.
constexpr Milliseconds kGuestsExtraTime = 2 * kSecond;

}  // namespace

Arrival::Arrival(const Launch& launch, const Meeting& meeting, Descriptor listener, const Descriptor& lifeline)
    : launch_(launch),
      meeting_(meeting),
      notice_([this] {
        const bool speaks = lobby_ || meeting_.outer.empty() || !approach_->reception().link;
        if (speaks) say("still starting: " + describe());
        notice_.start(kSlowMeetingReminder);
      }),
      limit_([this] {
        if (failure_) return end(*failure_);
        if (lobby_ && lobby_->roster().has_quorum()) return open_job();
        Error error{
            format("the nodes did not meet within {}: {}", describe_duration(meeting_.timeout), describe()),
            "start dlrun on every node, with one address and port that all can reach, or raise --start-timeout"};
        if (!last_stranger_.empty()) error.message += "\nturned away: " + last_stranger_;
        if (lobby_) lobby_->pronounce({error});
        end(std::move(error));
      }),
      last_call_([this] { open_job(); }) {
  watchdog_.emplace(duplicate(lifeline.get()), WatchdogLink::Handlers{[this](int signal) { on_signal(signal); },
                                                                      [this](ReceivedSignal signal) {
                                                                        if (signal.number == SIGTERM)
                                                                          on_signal(SIGTERM);
                                                                      },
                                                                      [this] { end(Error()); }});
  notice_.start(kSlowMeeting);
  limit_.start(meeting.timeout + kGuestsExtraTime);
  if (listener) {
    host(std::move(listener));
    return;
  }
  // A host calls the master's address as well, unless that is its own: another may be the host there.
  const Result<> listening = meeting.role == Meeting::Role::kHost ? listen() : Done{};
  if (lobby_ && meeting.ports.size() > 1) return;
  if (!listening && (meeting.ports.size() > 1 || !meeting.self.node_rank)) {
    end(listening);
    return;
  }
  if (!listening) {
    failure_ = listening.error();
    limit_.start(kTimeForStragglers);
  }
  approach_.emplace(meeting,
                    Approach::Handlers{.on_own_place =
                                           [this] {
                                             if (meeting_.role == Meeting::Role::kHostIfThere && listen()) return true;
                                             return lobby_.has_value();
                                           },
                                       .on_verdict = [this](Verdict verdict) { on_verdict(std::move(verdict)); },
                                       .on_welcome = [this] { on_welcome(); }});
}

Result<> Arrival::wait() {
  if (!result_) run_event_loop();
  watchdog_.reset();
  if (lobby_) approach_.reset();  // Whoever answers at the master's address from now on has no say in this job.
  return result_.value();
}

Result<> Arrival::listen() {
  std::string problem;
  for (const int port : meeting_.ports) {
    auto listener = listen_on_port(port);
    if (!listener) {
      problem = listener.error().message;
      continue;
    }
    host(std::move(*listener));
    return Done{};
  }
  return Error{format("cannot listen on port {} of {}: {}", meeting_.ports[0], meeting_.self.host, problem),
               "is another job there? Choose another port with --master-port or --rdzv-endpoint"};
}

void Arrival::host(Descriptor listener) {
  if (!meeting_.secret && !meeting_.by_munge) {
    say(format("the nodes meet without a secret, so anyone who can reach {} could join the job; set DLRUN_SECRET{}",
               meeting_.self.host, meeting_.outer == "srun" ? ", or use srun --mpi=pmix" : " on every node"));
  }
  limit_.start(meeting_.timeout);
  lobby_.emplace(std::move(listener), meeting_,
                 Lobby::Handlers{.on_change = [this] { on_roster_change(); },
                                 .on_conflict = [this](Error error) { fail(std::move(error)); },
                                 .on_stranger =
                                     [this](const std::string& text) {
                                       say("turned away: " + text);
                                       last_stranger_ = text;
                                     }});
  on_roster_change();
}

void Arrival::on_roster_change() {
  if (result_) return;
  if (failure_) return fail(*failure_);
  if (lobby_->roster().is_full()) return last_call_.start(0);
  if (!lobby_->roster().has_quorum()) return last_call_.stop();
  if (!last_call_.is_running()) last_call_.start(meeting_.last_call);
}

void Arrival::open_job() {
  auto berths = lobby_->roster().arrange(launch_.settings.shape);
  if (!berths) return fail(berths.error());
  berths_ = std::move(*berths);
  if (!meeting_.outer.empty() && !lobby_->roster().is_full()) say("starting without some tasks: " + describe());
  if (!meeting_.stays_open) lobby_->close_door();
  end(Done{});
}

// With is_host on several nodes, the one at the endpoint is the host.
void Arrival::on_welcome() {
  if (!result_) lobby_.reset();
  end(Done{});
}

void Arrival::on_verdict(Verdict verdict) {
  if (!verdict.failure) return;
  if (lobby_) lobby_->pronounce(verdict);
  if (!meeting_.outer.empty() && !verdict.other_job) verdict.failure->message.clear();
  end(*verdict.failure);
}

void Arrival::on_signal(int signal) {
  if (signal != SIGINT && signal != SIGTERM && signal != SIGHUP && signal != SIGQUIT) return;
  if (lobby_) lobby_->pronounce({stopped_by_signal(signal, meeting_.self.host).failure});
  end(*stopped_by_signal(signal, "").failure);
}

// The report comes before the guests hear of it, since mpirun ends every task as soon as one has failed.
void Arrival::fail(Error error) {
  if (!failure_) {
    write_all(STDERR_FILENO, as_own_lines(error));
    lobby_->pronounce({error});
    failure_ = Error{.status = error.status};
    last_call_.stop();
    limit_.start(kTimeForStragglers);
  }
  if (lobby_->arrivals() >= lobby_->roster().expected_members()) end(*failure_);
}

void Arrival::end(Result<> result) {
  if (!result_) result_ = std::move(result);
  for (Timer* timer : {&notice_, &limit_, &last_call_}) timer->stop();
  stop_event_loop();
}

void Arrival::say(const std::string& text) const {
  if (launch_.style.verbosity != Verbosity::kQuiet) write_all(STDERR_FILENO, as_own_lines(text));
}

std::string Arrival::describe() const { return lobby_ ? lobby_->roster().describe() : approach_->describe(); }

}  // namespace dlrun
