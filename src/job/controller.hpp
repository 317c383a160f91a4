#pragma once

// The launcher's side of a job, as a state machine. It does no I/O and reads no clock: each call takes an event and
// the time, and returns what to do.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/coordinator.hpp"
#include "job/messages.hpp"
#include "job/network_search.hpp"
#include "job/outcome.hpp"
#include "plan/placement.hpp"

namespace dlrun {

class Controller {
 public:
  struct Settings {
    std::vector<Host> hosts;
    Shape shape;
    JobSpec job;
    InterfaceFilter interfaces;
    Timeouts timeouts;
    bool one_machine = false;
    bool under_slurm = false;  // The agents are tasks of srun.
  };

  struct Say {
    std::string text;
    bool is_warning = false;  // Even -q shows it.
  };
  // The workers are being started.
  struct Launch {
    Plan plan;
    World world;
  };
  // The last action: close the links and report.
  struct Conclude {
    Outcome outcome;
  };
  using Action = std::variant<Envelope, Say, Launch, Conclude>;
  using Actions = std::vector<Action>;

  explicit Controller(Settings settings);

  Actions begin();

  // Starts the clock of --start-timeout, unless it runs already. Time in a scheduler's queue comes before this.
  void expect_agents(Milliseconds now);

  // An agent's process has appeared. `name` is Slurm's, for a node that had none.
  void on_announced(int agent, const std::string& name);

  Actions on_message(const Envelope& envelope, Milliseconds now);
  Actions on_failure(Error error, Milliseconds now);

  // SIGKILL stands for a second Ctrl-C.
  Actions on_stop_signal(int signal, Milliseconds now);

  // Every branch of the tree has finished or is lost.
  Actions on_branches_done();

  // Call on_time at deadline().
  Actions on_time(Milliseconds now);
  std::optional<Milliseconds> deadline() const;

  bool is_stopping() const { return phase_ >= Phase::kStopping; }
  const std::vector<Host>& hosts() const { return settings_.hosts; }

 private:
  enum class Phase { kPreparing, kProbing, kOpening, kRunning, kStopping, kConcluded };

  struct Agent {
    bool announced = false;
    std::optional<Ready> ready;
  };

  // A rank has failed just after a call of its own was refused because of another rank, which may be about to fail too.
  struct Suspicion {
    Exited victim;
    int culprit = 0;
    Milliseconds until = 0;
  };

  void on_ready(int agent, const Ready& ready, Milliseconds now);
  void follow(NetworkSearch::Step step, Milliseconds now);
  void open_output(const NetworkSearch::Choice& network, Milliseconds now);
  void launch();
  void coordinate(Milliseconds now, const std::function<void(Coordinator&)>& event);
  void on_exited(const Exited& exited, Milliseconds now);
  void blame(const Exited& exited, Milliseconds now);
  void on_lost(int agent, const Lost& lost, Milliseconds now);
  void end(Outcome outcome, int signal, Milliseconds now);
  void conclude();
  std::string label(int agent) const { return host_label(settings_.hosts[agent], agent); }
  std::string what_delays_start() const;
  std::string what_delays_stop() const;
  Actions take_actions() { return std::exchange(actions_, {}); }

  Settings settings_;
  Phase phase_ = Phase::kPreparing;
  std::vector<Agent> agents_;
  std::size_t ready_count_ = 0;
  Plan plan_;
  std::optional<NetworkSearch> search_;
  World world_;
  std::optional<Coordinator> coordinator_;
  std::optional<Suspicion> suspicion_;
  std::vector<bool> running_;
  int running_count_ = 0;
  Outcome outcome_;
  std::vector<std::string> also_lost_;  // After the failure that is the cause.
  std::optional<Milliseconds> start_deadline_;
  std::optional<Milliseconds> notice_time_;  // When to say why the start or the stop is slow.
  Actions actions_;
};

}  // namespace dlrun
