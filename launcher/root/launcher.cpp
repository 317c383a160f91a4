#include "root/launcher.hpp"

#include <unistd.h>

#include <array>
#include <csignal>
#include <set>

#include "agent/branches.hpp"
#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "os/descendants.hpp"
#include "os/guard.hpp"
#include "transports/fleet.hpp"

namespace dlrun {
namespace {

// How long a user who has asked for the end waits for a stuck node or a stalled reader, beyond the grace period.
constexpr Milliseconds kPatience = 5 * kSecond;
constexpr Milliseconds kShortPatience = kSecond;
constexpr Milliseconds kTimeToTidy = 5 * kSecond;

// A local agent whose guard was killed becomes the launcher's child, and has yet to remove its scratch.
void await_orphaned_agents() {
  const auto is_other = [own = process_name(getpid())](pid_t pid) { return process_name(pid) != own; };
  for (const pid_t pid : list_children()) {
    if (!is_other(pid)) kill(pid, SIGCONT);
  }
  await_children(kTimeToTidy, is_other);
}

class Launcher {
 public:
  Launcher(const Launch& launch, const std::vector<Carrier>& carriers, std::vector<StartedCarrier> forked,
           Descriptor lifeline, Descriptor input);

  int run();

 private:
  void perform(Controller::Actions actions);
  void on_announced(int agent, const Announcement& announcement);
  void on_message(const Envelope& envelope);
  void on_launch(const Controller::Launch& launched);
  void on_user_signal(int signal);
  void on_stop_signal(int signal, Milliseconds patience);
  void on_console_broken(Stream stream, int error_number);
  void on_console_progress();
  void send_input();
  void conclude(const Outcome& outcome);
  void report();
  void lose_patience();

  const Launch& launch_;
  const Timeouts& timeouts_;
  const Secret secret_ = make_secret();
  Controller controller_;
  Console console_;
  Branches branches_;
  Fleet fleet_;
  Ward ward_;
  Watch input_;
  Timer controller_timer_;
  Timer patience_;

  std::vector<Member> members_;
  std::vector<int> announced_in_branch_;  // By the branch's head.
  std::set<std::string> remarks_;
  int input_agent_ = 0;
  int stop_signal_ = 0;
  bool output_lost_ = false;
  bool reported_ = false;
  bool impatient_ = false;
  std::optional<Outcome> outcome_;
};

Launcher::Launcher(const Launch& launch, const std::vector<Carrier>& carriers, std::vector<StartedCarrier> forked,
                   Descriptor lifeline, Descriptor input)
    : launch_(launch),
      timeouts_(launch.settings.timeouts),
      controller_(launch.settings),
      console_(launch.style, {.on_progress = [this] { on_console_progress(); },
                              .on_broken = [this](Stream stream, int error) { on_console_broken(stream, error); }}),
      branches_(0, static_cast<int>(controller_.hosts().size()), launch.transport.fan_out, timeouts_,
                {.on_message = [this](const Envelope& envelope) { on_message(envelope); },
                 .on_branch_done =
                     [this] {
                       if (branches_.all_done()) perform(controller_.on_branches_done());
                     },
                 .has_room = [this] { return console_.has_room(); }}),
      fleet_(carriers, std::move(forked), controller_.hosts(), {secret_, timeouts_.start + kPatience},
             {.on_announced = [this](int agent, const Announcement& line) { on_announced(agent, line); },
              .on_failure = [this](Error error) { perform(controller_.on_failure(std::move(error), monotonic_now())); },
              .on_notice = [this](const std::string& text) { console_.say(Verbosity::kNormal, text); },
              .on_detail = [this](const std::string& text) { console_.say(Verbosity::kVerbose, text); }}),
      // Only SIGTERM is heeded directly. `pkill -INT dlrun` reaches the guard too, and must not count twice.
      ward_(std::move(lifeline), {.on_forwarded_signal = [this](int signal) { on_user_signal(signal); },
                                  .on_own_signal =
                                      [this](ReceivedSignal signal) {
                                        if (signal.number == SIGCHLD) fleet_.reap();
                                        if (signal.number == SIGTERM) on_user_signal(SIGTERM);
                                      },
                                  .on_guard_gone = [this] { on_stop_signal(SIGKILL, 0); }}),
      input_(input ? Watch(std::move(input), [this] { send_input(); }) : Watch()),
      controller_timer_([this] { perform(controller_.on_time(monotonic_now())); }),
      patience_([this] { lose_patience(); }),
      members_(controller_.hosts().size()),
      announced_in_branch_(members_.size()) {}

int Launcher::run() {
  if (!launch_.transport.allocate) controller_.expect_agents(monotonic_now());
  perform(controller_.begin());
  fleet_.start();
  run_event_loop();
  const int status = outcome_ ? outcome_->exit_status() : kExitOwnFailure;
  if (status == 0 && !console_.is_flushed()) return kExitSignalBase + stop_signal_;
  return status == 0 && output_lost_ ? kExitOwnFailure : status;
}

void Launcher::perform(Controller::Actions actions) {
  for (auto& action : actions) {
    std::visit(Overloaded{
                   [&](const Envelope& envelope) { branches_.send(envelope); },
                   [&](const Controller::Say& say) {
                     console_.say(say.is_warning ? Verbosity::kQuiet : Verbosity::kNormal, say.text);
                   },
                   [&](const Controller::Launch& launched) { on_launch(launched); },
                   [&](const Controller::Conclude& conclusion) { conclude(conclusion.outcome); },
               },
               action);
  }
  controller_timer_.set(controller_.deadline());
}

// A branch is linked once all its agents are known, since its head must be told how to call the others.
void Launcher::on_announced(int agent, const Announcement& announcement) {
  controller_.expect_agents(monotonic_now());
  controller_.on_announced(agent, announcement.name);
  controller_timer_.set(controller_.deadline());
  members_[agent] = {controller_.hosts()[agent].name, announcement.contact};

  const auto [head, end] = branches_.branch_of(agent);
  if (++announced_in_branch_[head] < end - head) return;
  std::vector<Member> members(members_.begin() + head, members_.begin() + end);
  if (auto link = fleet_.link_to(head, members_[head].contact)) {
    branches_.attach(head, std::move(members), std::move(link));
  } else {
    branches_.dial(head, std::move(members), secret_);
  }
}

void Launcher::on_message(const Envelope& envelope) {
  if (const auto* output = std::get_if<Output>(&envelope.message)) {
    console_.write(*output);
  } else if (std::holds_alternative<InputWanted>(envelope.message)) {
    input_agent_ = envelope.agent;
    input_.want({.read = true});
  } else if (const auto* remark = std::get_if<Remark>(&envelope.message)) {
    if (!remarks_.insert(remark->text).second) return;
    console_.say(remark->is_detail ? Verbosity::kVerbose : Verbosity::kNormal,
                 format("on {}: {}", controller_.hosts().at(envelope.agent).name, remark->text));
  } else if (const auto* warning = std::get_if<Warning>(&envelope.message)) {
    console_.say(Verbosity::kQuiet, warning->text);
  } else {
    perform(controller_.on_message(envelope, monotonic_now()));
  }
}

void Launcher::on_launch(const Controller::Launch& launched) {
  fleet_.on_launched();
  console_.say(Verbosity::kVerbose, format("job {}: {}; rank 0 is at {} port {}", launch_.settings.job.id,
                                           count_of(launched.world.size, "worker"), launched.world.master_address,
                                           launched.world.ports.master));
  for (const auto& node : launched.plan.nodes) {
    console_.say(Verbosity::kVerbose, format("{}: ranks {}-{}, interface {}", node.host, node.first_rank,
                                             node.first_rank + node.workers - 1, node.interface));
  }
}

void Launcher::on_user_signal(int signal) {
  if (signal == SIGTSTP || signal == SIGCONT || signal == SIGUSR1 || signal == SIGUSR2) {
    return branches_.send({kEveryAgent, Signal{signal == SIGTSTP ? SIGSTOP : signal}});
  }
  // Ctrl-C kills a job that is stopping already, for whatever reason.
  if (signal == SIGINT && controller_.is_stopping()) return on_stop_signal(SIGKILL, kShortPatience);
  if (stop_signal_ == 0) on_stop_signal(signal, outcome_ ? kShortPatience : timeouts_.grace + kPatience);
}

void Launcher::on_stop_signal(int signal, Milliseconds patience) {
  if (stop_signal_ == 0) stop_signal_ = signal;
  patience_.start(patience);
  perform(controller_.on_stop_signal(signal, monotonic_now()));
}

void Launcher::on_console_broken(Stream stream, int error_number) {
  output_lost_ = true;
  if (error_number == EPIPE) return perform(controller_.on_stop_signal(SIGPIPE, monotonic_now()));
  // A full disk under the log is no reason to throw days of training away.
  console_.say(Verbosity::kQuiet, format("cannot write to {}: {}; the job goes on without that output",
                                         stream == Stream::kOut ? "stdout" : "stderr", error_text(error_number)));
}

void Launcher::on_console_progress() {
  branches_.grant_credit();
  if (reported_ && console_.is_flushed()) stop_event_loop();
}

void Launcher::send_input() {
  static std::array<char, 65536> buffer;
  const auto count = read_some(input_.descriptor(), buffer.data(), buffer.size());
  if (!count) return;
  input_.want({});
  branches_.send({input_agent_, Input{std::string(buffer.data(), *count)}});
}

void Launcher::conclude(const Outcome& outcome) {
  outcome_ = outcome;
  branches_.close();
  fleet_.dismiss(outcome.lost_agent.has_value(), [this] { report(); });
}

void Launcher::report() {
  if (outcome_->lost_agent) await_orphaned_agents();
  kill_descendants(kShortPatience);
  if (impatient_) patience_.start(kShortPatience);  // A stuck process may have used up the time meant for the report.
  std::optional<Error> failure = outcome_->failure;
  if (failure && outcome_->lost_agent) failure->message += fleet_.last_words(*outcome_->lost_agent);
  console_.finish(failure);
  reported_ = true;
  on_console_progress();
}

void Launcher::lose_patience() {
  if (reported_) return stop_event_loop();
  impatient_ = true;
  perform(controller_.on_branches_done());
  patience_.start(kShortPatience);
}

}  // namespace

void run_launcher(const Launch& launch, const std::vector<Carrier>& carriers, Descriptor lifeline, Descriptor input) {
  raise_descriptor_limit();
  auto forked = Fleet::fork_local_carriers(carriers);
  Launcher launcher(launch, carriers, std::move(forked), std::move(lifeline), std::move(input));
  _exit(launcher.run());  // A thread may still be blocked on a stalled reader.
}

}  // namespace dlrun
