#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/signal_waves.hpp"
#include "bootstrap/bootstrap_set.hpp"
#include "protocol/terminal.hpp"
#include "tree/branches.hpp"

namespace dlrun {

// An agent's process has appeared.
struct AgentAnnounced {
  int agent = 0;
  std::string name;
};

// Every branch of the tree has finished or is lost.
struct BranchesDone {};

struct StopRequested {
  int signal = 0;  // SIGKILL stands for a second Ctrl-C.
};

// The stop has taken too long: conclude now.
struct StopTimedOut {};

// The reports are all but those for the terminal.
using HeadEvent = std::variant<ReportEnvelope, AgentAnnounced, BootstrapFailed, BranchesDone, StopRequested,
                               StopTimedOut, UserSignal>;

// Decides what a head's events mean: for a job, for a follower of another head's job, or for --check.
class Decider {
 public:
  virtual ~Decider() = default;

  virtual void begin() = 0;
  virtual void handle(HeadEvent event) = 0;
  virtual bool is_stopping() const = 0;
  // The age of the lease that the agents' own leases depend on (tree/abstract_link.hpp).
  virtual Milliseconds lease_age() const { return 0; }
  // The last call, after the event loop. It may block. Returns the status to exit with.
  virtual int finish(const Outcome& /*outcome*/, int status) { return status; }
};

// The root of the tree of agents. It starts and links them, passes output and input between them and a terminal, limits
// how long a stop takes, and clears up at the end. It knows of the terminal only through protocol/terminal.hpp.
class Head {
 public:
  struct Setup {
    const Launch& launch;
    std::vector<Bootstrap> bootstraps;
    std::vector<StartedBootstrap> started;  // One for each bootstrap; empty for those that the head is to start.
    Branch agents;                          // Those that it links.
    Secret secret = make_secret();
  };

  Head(Setup setup, std::function<void(HeadMessage)> send);

  // Runs the event loop until the job has ended, and sends Exit.
  void run(Decider& decider);

  void receive(TerminalMessage message);
  void on_own_signal(int signal);

  // For the decider.
  const Launch& launch() const { return launch_; }
  const Secret& secret() const { return secret_; }
  Branches& branches() { return branches_; }
  BootstrapSet& bootstraps() { return bootstrap_set_; }
  void show(Output output);
  void say(Verbosity verbosity, std::string text);
  void say_finally(FinalNotice notice) { send_(std::move(notice)); }
  // For all that is said, the head's own notices too.
  void listen(std::function<void(const Notice&)> on_notice) { on_notice_ = std::move(on_notice); }
  void on_attempt_started(Plan plan);
  // For a stop that no signal began: waits no longer for it than for one that did.
  void limit_stop();
  void conclude(const Outcome& outcome, bool any_node_lost);
  bool has_concluded() const { return outcome_.has_value(); }

 private:
  void on_announced(int agent, Member member);
  void on_report(ReportEnvelope envelope);
  void on_user_signal(int signal, bool is_from_terminal);
  void on_stop_signal(int signal);
  Milliseconds time_to_stop() const;
  void stop(int signal, Milliseconds timeout);
  void on_stop_timeout();
  void end_job(bool any_node_lost);
  bool has_room() const { return unacknowledged_ < kTerminalWindow; }

  const Launch& launch_;
  const std::function<void(HeadMessage)> send_;
  std::function<void(const Notice&)> on_notice_;
  const Secret secret_;
  Branches branches_;
  const std::vector<Bootstrap> bootstraps_;
  BootstrapSet bootstrap_set_;
  Decider* decider_ = nullptr;
  SignalEchoes user_signals_;
  Timer stop_timer_;

  std::int64_t unacknowledged_ = 0;  // Bytes of output.
  std::optional<int> input_agent_;   // A follower may not have the rank that reads stdin.
  int stop_signal_ = 0;
  bool has_timed_out_ = false;
  std::optional<Outcome> outcome_;
  bool has_ended_ = false;  // JobEnded has been sent.
  std::optional<Flushed> flushed_;
};

// For a head that starts all its agents itself. Call it before there is an event loop, as it may fork.
Head::Setup set_up_head(const Launch& launch, std::vector<Bootstrap> bootstraps,
                        std::vector<StartedBootstrap> started = {});

}  // namespace dlrun
