#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/signal_waves.hpp"
#include "bootstrap/bootstrap_set.hpp"
#include "controller/actions.hpp"
#include "head/front.hpp"
#include "head/terminal_link.hpp"
#include "os/watchdog.hpp"
#include "tree/branches.hpp"

namespace dlrun {

// The process behind a `dlrun` that someone typed or started. It brings agents to life, shows their ranks' output,
// feeds them stdin, takes the user's signals, and reports the end. What the events mean is for the subclass to decide:
// the Launcher decides itself, and a Deputy asks the launcher whose job it has joined.
class Station {
 public:
  struct Setup {
    const Launch& launch;
    std::vector<Bootstrap> bootstraps;
    std::vector<StartedBootstrap> forked;
    Branch agents;  // Those that it links.
    Secret secret;
    FromFront front;
  };

  explicit Station(Setup setup);
  virtual ~Station() = default;

  // Returns the job's status. Leave with _exit, since a thread may still be blocked on a stalled reader.
  int run();

 protected:
  virtual void begin() = 0;
  virtual void on_announced(int /*agent*/, const std::string& /*name*/) {}
  virtual void on_report(ReportEnvelope envelope) = 0;  // All but output and calls for input.
  virtual void on_failure(Error error) = 0;
  virtual void on_host_failure(int /*agent*/, Error error) { on_failure(std::move(error)); }
  virtual void on_tasks_failed(const std::string& /*nodes*/, Error error) { on_failure(std::move(error)); }
  virtual void on_branches_done() = 0;
  // SIGKILL stands for a second Ctrl-C.
  virtual void on_stop_signal(int signal) = 0;
  virtual void on_user_signal(int signal) = 0;  // SIGUSR1 or SIGUSR2.
  virtual void on_impatience() = 0;             // The stop has taken too long: conclude now.
  virtual bool is_stopping() const = 0;
  // The last call. Returns the status to exit with.
  virtual int on_reported(const Outcome& /*outcome*/, int status) { return status; }

  // For a stop that no signal began: waits no longer for it than for one that did.
  void limit_stop();

  void on_launched() { bootstrap_set_.on_launched(); }
  void conclude(const Outcome& outcome, bool any_node_lost);
  bool has_concluded() const { return outcome_.has_value(); }

  const Launch& launch_;
  Console console_;
  const Secret secret_;
  Branches branches_;

 private:
  void link_when_known(int agent, Member member);
  void on_message(ReportEnvelope envelope);
  void on_terminal_gone(bool has_script_ended);
  void on_own_signal(int signal);
  void note_user_signal(int signal, pid_t receiver);
  void on_signal(int signal);
  Milliseconds time_to_stop() const;
  void stop(int signal, Milliseconds patience);
  void on_console_progress();
  void send_input();
  void report();
  void lose_patience();

  const std::vector<Bootstrap> bootstraps_;
  BootstrapSet bootstrap_set_;
  WatchdogLink watchdog_;
  std::optional<TerminalLink> terminal_;
  SignalEchoes user_signals_;
  Watch input_;
  Timer patience_;

  int input_agent_ = 0;
  int stop_signal_ = 0;
  bool any_node_lost_ = false;
  bool reported_ = false;
  bool impatient_ = false;
  std::optional<Outcome> outcome_;
};

}  // namespace dlrun
