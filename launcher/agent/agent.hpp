#pragma once

#include <list>
#include <memory>
#include <optional>

#include "agent/examiner.hpp"
#include "agent/gpu_claims.hpp"
#include "agent/node.hpp"
#include "base/signal_waves.hpp"
#include "net/dial.hpp"
#include "net/listener.hpp"
#include "net/uplink.hpp"
#include "os/watchdog.hpp"
#include "tree/branches.hpp"

namespace dlrun {

// One node's place in the tree: it passes orders down and reports up, and has a Node for each attempt do those meant
// for it. It stops the event loop when it has lost its parent or its watchdog, whether or not the job is over.
//
// It outlives its parent in two cases. In a job that Slurm has cancelled, it gives the workers their grace period. In
// a job that can still restart, it kills them and waits for the launcher to call.
class Agent {
 public:
  struct Setup {
    Secret key;             // What its first parent proves. That parent brings the job's secret.
    Milliseconds patience;  // How long to wait for one.
    Contact contact;
    Descriptor lifeline;
    Descriptor listener;          // Empty if nobody will call.
    std::shared_ptr<Link> stdio;  // The link to the parent; empty if the parent will call.
    bool slurm_task = false;
    bool obeys_callers = true;
    bool endures = false;  // As in AgentMode.
  };

  Agent(Setup setup, ScratchSpace& scratch);

  // Call once the loop has stopped and the workers are dead. It may block.
  void give_up_claim();

 private:
  enum class Stage { kLinked, kOrphaned, kStoppingAlone, kAwaitingCall, kReturning, kDismissed, kFinished };

  void on_first_message(const std::shared_ptr<Link>& link, const LinkEnvelope& envelope);
  void on_order(OrderEnvelope envelope);
  void obey_held_orders();
  void obey(Order order);
  void begin_attempt(const Prepare& preparation);
  void probe(const Probe& probe);
  void dial(const Probe& probe);
  void on_own_signal(ReceivedSignal signal);
  void on_signal(int signal);
  void on_user_signal(int signal, pid_t receiver);
  void watch_starter();
  void on_parent_gone(bool may_call_back);
  void on_patience_out();
  void await_call();
  void stop_alone(int signal);
  void report(Report message) { report(attempt_, std::move(message)); }
  void report(int attempt, Report message);
  void on_progress();
  void leave();
  Node* node() { return nodes_.empty() ? nullptr : &nodes_.back(); }

  // What exists once a parent has adopted this agent.
  struct Place {
    Place(Agent& agent, const std::shared_ptr<Link>& link, const Adopt& adoption);

    int index;
    std::string name;
    Timeouts timeouts;
    Uplink uplink;
    Branches branches;
  };

  ScratchSpace& scratch_;
  Secret secret_;
  Contact contact_;
  WatchdogLink watchdog_;
  SignalEchoes user_signals_;
  Watch starter_;  // Stdin, whose end means that srun, ssh or the launcher has gone.
  Timer patience_;
  std::shared_ptr<Link> stdio_;
  std::optional<Listener> listener_;
  std::optional<Timer> probe_delay_;
  std::unique_ptr<Dial> probe_;
  std::unique_ptr<Place> place_;
  Preloader preloader_{[this](Report message) { report(std::move(message)); }};
  Examiner examiner_{contact_, [this](Report message) { report(std::move(message)); }};
  GpuClaims gpu_claims_{[this](Report message) { report(std::move(message)); }};
  std::list<Node> nodes_;  // Those of earlier attempts stay, since a stalled thread may still use one.
  std::list<Order> held_orders_;
  Timer resumption_{[this] { obey_held_orders(); }};
  int attempt_ = 0;
  Stage stage_ = Stage::kLinked;
  bool slurm_task_;
  bool endures_;
  bool has_lost_starter_ = false;
  bool was_called_back_ = false;  // So its parent is the launcher.
  bool parent_hung_up_ = false;   // As opposed to falling silent.
  bool terminated_ = false;       // It has had SIGTERM.
  bool may_be_called_ = false;
  bool is_last_attempt_ = false;
  bool told_of_clearing_ = false;
};

}  // namespace dlrun
