#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/signal_waves.hpp"
#include "bootstrap/bootstrap_set.hpp"
#include "protocol/terminal.hpp"
#include "sync/transfer.hpp"
#include "terminal/front.hpp"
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
  virtual HeadState head_state() const { return {}; }
  // For a detached job. False if its log has this Output already.
  virtual bool note_output(int /*agent*/, const Output& /*output*/) { return true; }
  // The last call, after the event loop. It may block. Returns the status to exit with.
  virtual int finish(const Outcome& /*outcome*/, int status) { return status; }
};

class KeptOutput;

// The process that the user has started, and the terminal that goes with it.
class Front {
 public:
  virtual ~Front() = default;

  // As for Terminal.
  virtual bool is_debugging() const = 0;
  virtual bool has_input_left() const = 0;
  // Once the terminal has written what it has. `on_done` may be empty.
  virtual void release(FrontRelease release, std::function<void()> on_done) = 0;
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

  // `send` leads to the front's terminal. A head without those needs replace_terminal before it runs.
  explicit Head(Setup setup, std::function<void(HeadMessage)> send = nullptr, Front* front = nullptr);

  // Runs the event loop until the job has ended, and sends Exit.
  void run(Decider& decider);

  // From the front's terminal.
  void receive(TerminalMessage message);
  // From the kept output, or an attached terminal.
  void obey(TerminalMessage message);
  void on_own_signal(int signal);

  // A job is detached in three steps. First the ranks' output and prompts go to `output`, which gets dlrun's own lines
  // as well as the terminal does.
  void keep_output(KeptOutput& output);
  // Then stdin ends. This includes the first step.
  void replace_terminal(KeptOutput& output);
  // Then the terminal is told nothing more, and the front's signals and its end mean nothing.
  void release_front(FrontRelease release, std::function<void()> on_done);
  bool keeps_output() const { return kept_ != nullptr; }
  const Front* front() const { return front_; }

  // For the decider.
  const Launch& launch() const { return launch_; }
  const Secret& secret() const { return secret_; }
  Branches& branches() { return branches_; }
  BootstrapSet& bootstraps() { return bootstrap_set_; }
  void show(Output output);
  void say(Verbosity verbosity, std::string text);
  void say_finally(FinalNotice notice) { send(std::move(notice)); }
  // For all that is said, the head's own notices too.
  void listen(std::function<void(const Notice&)> on_notice) { on_notice_ = std::move(on_notice); }
  void on_attempt_started(Plan plan, int attempt);
  // For a stop that no signal began: waits no longer for it than for one that did.
  void limit_stop();
  void conclude(const Outcome& outcome, bool any_node_lost);
  bool has_concluded() const { return outcome_.has_value(); }

 private:
  void send(HeadMessage message);
  void on_flushed(Flushed flushed, bool& owed);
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
  std::function<void(HeadMessage)> terminal_;  // Empty without a front.
  Front* front_;
  KeptOutput* kept_ = nullptr;
  bool is_terminal_replaced_ = false;
  std::function<void(const Notice&)> on_notice_;
  const Secret secret_;
  Branches branches_;
  const std::vector<Bootstrap> bootstraps_;
  BootstrapSet bootstrap_set_;
  snapshot::Server snapshot_server_;
  Decider* decider_ = nullptr;
  SignalEchoes user_signals_;
  Timer stop_timer_;

  std::int64_t unacknowledged_ = 0;  // Bytes of output.
  std::optional<int> input_agent_;   // A follower may not have the rank that reads stdin.
  std::optional<AttemptStarted> attempt_;
  bool is_input_wanted_ = false;
  bool is_suspended_ = false;
  int stop_signal_ = 0;
  bool has_timed_out_ = false;
  std::optional<Outcome> outcome_;
  bool has_ended_ = false;        // JobEnded has been sent.
  bool awaits_terminal_ = false;  // For its Flushed.
  bool awaits_kept_ = false;
  bool is_cut_short_ = false;
};

// For a head that starts all its agents itself. Call it before there is an event loop, as it may fork.
Head::Setup set_up_head(const Launch& launch, std::vector<Bootstrap> bootstraps,
                        std::vector<StartedBootstrap> started = {});

}  // namespace dlrun
