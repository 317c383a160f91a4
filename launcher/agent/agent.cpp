#include "agent/agent.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "agent/staged_copy.hpp"
#include "os/processes.hpp"
#include "protocol/packed_world.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kWaitForSlurm = 500;
constexpr Milliseconds kBriefWaitForCall = 10 * kSecond;

}  // namespace

Agent::Place::Place(Agent& agent, const std::shared_ptr<Link>& link, const Adopt& adoption)
    : index(adoption.head),
      name(adoption.members.at(0).name),
      timeouts(adoption.timeouts),
      uplink(link, static_cast<int>(adoption.members.size())),
      branches(divide_into_branches(index + 1, index + static_cast<int>(adoption.members.size()), adoption.fan_out),
               adoption.fan_out, adoption.timeouts, adoption.secret,
               {.on_report = [this](ReportEnvelope envelope) { uplink.send(std::move(envelope)); },
                .on_branch_done = [&agent] { agent.on_progress(); },
                .has_room = [this] { return uplink.has_room(); },
                .dial = dial_member}) {
  for (int other = 1; other < std::ssize(adoption.members); ++other)
    branches.add_member(index + other, adoption.members[other]);
}

Agent::Agent(Setup setup, ScratchSpace& scratch)
    : scratch_(scratch),
      secret_(setup.key),
      contact_(std::move(setup.contact)),
      watchdog_(std::move(setup.lifeline), {.on_forwarded_signal = [this](int signal) { on_signal(signal); },
                                            .on_own_signal = [this](ReceivedSignal signal) { on_own_signal(signal); },
                                            .on_watchdog_gone =
                                                [this] {
                                                  report(Lost{"dlrun's process there was killed"});
                                                  leave();
                                                }}),
      patience_([this] { on_patience_out(); }),
      stdio_(std::move(setup.stdio)),
      slurm_task_(setup.slurm_task),
      endures_(setup.endures) {
  patience_.start(setup.patience);
  if (setup.listener) {
    listener_.emplace(std::move(setup.listener), secret_, contact_.id,
                      [this, obeys = setup.obeys_callers](const auto& link, const LinkEnvelope& envelope) {
                        obeys ? on_first_message(link, envelope) : link->close();
                      });
  }
  if (!stdio_) {
    watch_starter();
    return;
  }
  stdio_->set_handlers({.on_link_message = [this](const LinkEnvelope& envelope) { on_first_message(stdio_, envelope); },
                        .on_broken = [this](const std::string&) { leave(); }});
}

void Agent::give_up_claim() {
  if (node() != nullptr) node()->give_up_claim();
  examiner_.remove_mark();
}

// A second parent may call before the first is known to be gone.
void Agent::on_first_message(const std::shared_ptr<Link>& link, const LinkEnvelope& envelope) {
  const auto* adoption = std::get_if<Adopt>(&envelope.message);
  const bool returns = place_ != nullptr;
  if (adoption == nullptr || (returns && (place_->timeouts.rejoin == 0 || terminated_))) return link->close();
  if (returns) on_parent_gone(true);
  patience_.stop();
  secret_ = as_secret(adoption->secret);
  if (listener_) listener_->change_secret(secret_);
  link->set_handlers({.on_link_message =
                          [this](const LinkEnvelope& message) {
                            const auto* credit = std::get_if<Credit>(&message.message);
                            if (credit == nullptr) return;
                            place_->uplink.add_credit(credit->bytes);
                            place_->branches.grant_credit();
                            return node() != nullptr ? node()->resume_output() : on_progress();
                          },
                      .on_order = [this](OrderEnvelope order) { on_order(std::move(order)); },
                      .on_broken =
                          [this](const std::string& reason) {
                            parent_hung_up_ = reason == Link::kClosedByPeer;
                            on_parent_gone(true);
                          }});
  link->keep_alive(adoption->timeouts.node);
  // A frozen agent would not notice that the job has gone on without it.
  if (adoption->timeouts.rejoin > 0) watchdog_.have_watchdog_kill_if_frozen(adoption->timeouts.node);
  place_ = std::make_unique<Place>(*this, link, *adoption);
  if (!returns) return;
  stage_ = Stage::kReturning;
  was_called_back_ = true;
  stop_alone(SIGKILL);
  // Had it missed the end of a suspension, the ranks of the next attempt would never run.
  if (node() != nullptr) node()->obey(Signal{SIGCONT});
}

void Agent::on_order(OrderEnvelope envelope) {
  place_->uplink.note_order(envelope);
  if (envelope.agent != place_->index) place_->branches.send(envelope);
  if (envelope.agent != place_->index && envelope.agent != kEveryAgent) return;

  Order& order = envelope.message;
  if (stage_ == Stage::kReturning) return;
  if (const auto* request = std::get_if<Probe>(&order)) return probe(*request);
  if (auto* test = std::get_if<Examine>(&order)) return examiner_.examine(std::move(*test));
  if (std::holds_alternative<Dismiss>(order)) {
    stage_ = Stage::kDismissed;
    is_last_attempt_ = true;
    return stop_alone(0);
  }
  if (const auto* replies = std::get_if<Replies>(&order)) {
    auto own = share_of(*replies, {place_->index, place_->index + 1});
    if (!own) return;
    order = std::move(own->message);
  }
  held_orders_.push_back(std::move(order));
  obey_held_orders();
}

// The launcher does not wait for a spare, whose last attempt would kill what the next one starts.
void Agent::obey_held_orders() {
  while (!held_orders_.empty()) {
    const bool is_clearing = node() != nullptr && node()->is_stopping() && !node()->is_finished();
    if (is_clearing && std::holds_alternative<Prepare>(held_orders_.front())) return;
    Order order = std::move(held_orders_.front());
    held_orders_.pop_front();
    obey(std::move(order));
  }
}

void Agent::obey(Order order) {
  if (auto* request = std::get_if<Reserve>(&order); request != nullptr && node() != nullptr)
    return gpu_claims_.reserve(std::move(*request), node()->gpu_context());
  if (std::holds_alternative<Stop>(order) || std::holds_alternative<Prepare>(order)) gpu_claims_.stop_waiting();
  if (const auto* preparation = std::get_if<Prepare>(&order)) begin_attempt(*preparation);
  // The tree stands and the network is chosen, so a job that cannot restart needs no port open to strangers.
  if (std::holds_alternative<PackedWorld>(order) && place_->timeouts.rejoin == 0) listener_.reset();
  if (node() != nullptr) node()->obey(std::move(order));
}

void Agent::begin_attempt(const Prepare& preparation) {
  const int attempt = preparation.attempt;
  const bool is_suspended = node() != nullptr && node()->is_suspended();
  if (node() != nullptr) node()->retire();
  probe_delay_.reset();
  probe_.reset();
  attempt_ = attempt;
  is_last_attempt_ = attempt >= preparation.job.recovery.max_restarts;
  told_of_clearing_ = false;
  nodes_.emplace_back(place_->index, Member{place_->name, contact_}, place_->timeouts, scratch_, preloader_,
                      Node::Handlers{.report = [this, attempt](Report message) { report(attempt, std::move(message)); },
                                     .has_room = [this] { return place_->uplink.has_room(); },
                                     .on_progress = [this] { on_progress(); }});
  if (is_suspended) node()->obey(Signal{SIGSTOP});
}

void Agent::probe(const Probe& probe) {
  if (probe.delay == 0) return dial(probe);
  probe_delay_.emplace([this, probe] { dial(probe); }).start(probe.delay);
}

void Agent::dial(const Probe& probe) {
  probe_ = std::make_unique<Dial>(probe.target, secret_, probe.limit, probe.settle,
                                  [this, round = probe.round](std::vector<Route> routes, const auto&) {
                                    report(Probed{round, std::move(routes)});
                                  });
}

// Slurm signals either its task alone, which is the watchdog, or every process of the step, workers included.
void Agent::on_own_signal(ReceivedSignal signal) {
  const bool is_users = signal.number == SIGUSR1 || signal.number == SIGUSR2;
  if (node() != nullptr && (is_users || signal.number == SIGTERM) && process_name(signal.sender) == "slurmstepd")
    node()->note_signalled(signal.number);
  is_users ? on_user_signal(signal.number, getpid()) : on_signal(signal.number);
}

// One `pkill` or `scancel` reaches both the watchdog and the agent.
void Agent::on_user_signal(int signal, pid_t receiver) {
  if (user_signals_.note(signal, receiver, monotonic_now())) report(Signalled{signal});
}

void Agent::on_signal(int signal) {
  if (signal == SIGCHLD && node() != nullptr) node()->reap();
  if (signal == SIGUSR1 || signal == SIGUSR2) on_user_signal(signal, getppid());
  // Slurm sends it shortly before it suspends a job, and a launcher on the login node runs on.
  if (signal == SIGTSTP && slurm_task_ && place_) place_->uplink.announce_pause();
  if (signal != SIGTERM && signal != SIGINT && signal != SIGHUP && signal != SIGQUIT) return;
  if (!place_ || stage_ == Stage::kAwaitingCall) return leave();
  report(Interrupted{signal});
  terminated_ |= signal == SIGTERM;
  if (terminated_ && stage_ == Stage::kOrphaned) on_patience_out();
}

void Agent::watch_starter() {
  starter_ = Watch(duplicate(STDIN_FILENO), [this] {
    std::array<char, 4096> ignored{};
    const auto count = read_some(starter_.descriptor(), ignored.data(), ignored.size());
    if (!count) return;
    if (*count > 0 && !endures_) return remove_broadcast();  // The bytes are for nodes that have no dlrun.
    starter_.want({});
    // Slurm kills the srun of a batch script that it has cancelled, and the launcher lives on in a step of its own.
    const bool goes_on = endures_ || (slurm_task_ && place_ && place_->uplink.is_open());
    if (*count > 0 || !goes_on || !place_) return on_parent_gone(false);
    has_lost_starter_ = true;
    if (stage_ == Stage::kAwaitingCall) await_call();
  });
  starter_.want({.read = true});
}

// When a job is cancelled, its batch script dies of SIGTERM, and Slurm may kill the launcher with it. The step's own
// SIGTERM comes just before or just after.
void Agent::on_parent_gone(bool may_call_back) {
  if (stage_ == Stage::kStoppingAlone) return;
  may_be_called_ =
      may_call_back && !(slurm_task_ && has_lost_starter_) && place_ && place_->timeouts.rejoin > 0 && listener_;
  const bool has_nothing_to_save = !place_ || stage_ == Stage::kFinished || stage_ == Stage::kAwaitingCall;
  if (!may_be_called_ && (!slurm_task_ || has_nothing_to_save)) return leave();
  if (stage_ == Stage::kFinished) return leave();
  stage_ = Stage::kOrphaned;
  place_->uplink.abandon();
  place_->branches.close();
  if (!starter_) watch_starter();
  if (node() != nullptr) node()->resume_output();
  patience_.start(slurm_task_ && !terminated_ ? kWaitForSlurm : 0);
}

void Agent::on_patience_out() {
  if (stage_ != Stage::kOrphaned) return leave();
  if (slurm_task_ && terminated_) {
    stage_ = Stage::kStoppingAlone;
    patience_.stop();
    return stop_alone(0);
  }
  if (!may_be_called_ || is_last_attempt_ || terminated_) return leave();
  stage_ = Stage::kAwaitingCall;
  await_call();
  stop_alone(SIGKILL);
}

// When the launcher has closed the link, or others have closed both that and the ssh session, either the launcher is
// dead or its call is on the way. Silence may be a partition, which has as long to heal as the launcher would wait.
void Agent::await_call() {
  const Timeouts& timeouts = place_->timeouts;
  const bool is_now_or_never = parent_hung_up_ && (was_called_back_ || has_lost_starter_);
  patience_.start(is_now_or_never ? std::min(kBriefWaitForCall, 2 * timeouts.node) : timeouts.rejoin);
}

void Agent::stop_alone(int signal) {
  held_orders_.clear();
  gpu_claims_.stop_waiting();
  if (node() != nullptr && (signal == SIGKILL || !node()->is_stopping())) node()->obey(Stop{signal});
  on_progress();
}

void Agent::report(int attempt, Report message) {
  if (place_) place_->uplink.send({place_->index, std::move(message), attempt});
}

// The parent closes the link in answer to Finished. Closing it here could reset the connection and lose the last
// output.
void Agent::on_progress() {
  if (node() != nullptr && !node()->is_finished()) return;
  const bool is_stuck = node() != nullptr && node()->is_stuck();
  if (stage_ == Stage::kStoppingAlone || (stage_ == Stage::kReturning && is_stuck)) return leave();
  if (stage_ == Stage::kReturning) {
    stage_ = Stage::kLinked;
    told_of_clearing_ = true;
    return report(Returned{});
  }
  if (!held_orders_.empty()) return resumption_.start(0);
  if (!place_->uplink.has_room()) return;
  if (stage_ == Stage::kLinked && node() != nullptr && !std::exchange(told_of_clearing_, true))
    report(Cleared{is_stuck});
  if (stage_ != Stage::kDismissed || !place_->branches.all_done()) return;
  stage_ = Stage::kFinished;
  place_->uplink.finish(place_->index);
}

void Agent::leave() {
  if (place_) place_->branches.close();
  stop_event_loop();
}

}  // namespace dlrun
