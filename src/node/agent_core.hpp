// What an agent decides. It passes orders down the tree and reports up, begins and ends its node's attempts, and knows
// when to kill the ranks, wait for the head, or exit. It does no I/O: a NodeSystem acts for it, and tells it the time.
//
// An agent outlives its parent in three cases. In a job that Slurm has cancelled, it gives the ranks their grace
// period. In a job that can still restart, it kills them and waits for a head to call, which it may help to elect. And
// while the head moves, it lets them run.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "base/signal_waves.hpp"
#include "node/uplink.hpp"
#include "succession/successor.hpp"

namespace dlrun {

// The machine under an agent. launcher/agent has the real one, and the simulator has another.
class NodeSystem {
 public:
  virtual ~NodeSystem() = default;

  virtual Milliseconds now() const = 0;
  // When to call AgentCore::on_time, in place of the time asked for before.
  virtual void wake_at(std::optional<Milliseconds> time) = 0;

  virtual void on_adopted(const Adopt& adoption) = 0;
  virtual std::shared_ptr<void> dial(const Member& child, Milliseconds limit, Branches::OnDialled on_done) = 0;
  virtual void stop_listening() = 0;
  // Listens again, if it has stopped. The result has no addresses.
  virtual Contact listen() = 0;
  // From now on, call on_starter_event when stdin has bytes or ends.
  virtual void watch_starter() = 0;
  // The end of stdin no longer means that the agent must go.
  virtual void outlive_starter() = 0;
  // With a packed Inheritance. Call on_head_exit when it has gone.
  virtual void start_head(std::string inheritance) = 0;
  // Tries to make the file in a voter's name.
  virtual void ask_witness(const std::string& file, std::function<void(Witness)> on_done) = 0;
  // Kills all that is left, and exits.
  virtual void leave() = 0;

  // Prepare replaces the attempt. After a Stop, the attempt calls on_processes_gone, and then on_cleaned_up.
  virtual void obey(Order order) = 0;
  // Slurm has sent SIGTERM to every process of the attempt.
  virtual void note_terminated() = 0;
  // A node below asks for a piece of the snapshot. False if this one cannot serve it.
  virtual bool serve(int /*agent*/, const SnapshotWanted& /*request*/) { return false; }
  // There may be room for output again.
  virtual void resume_output() = 0;
  virtual bool is_output_drained() const = 0;
};

class AgentCore {
 public:
  struct Setup {
    Milliseconds adoption_timeout = 0;  // How long to wait for the first parent.
    bool listens = false;
    bool is_slurm_task = false;
    bool endures = false;  // It outlives its ssh session, which may be lost with another node.
  };

  // Which of the node's processes a signal has reached.
  enum class Receiver { kWatchdog, kAgent, kWholeStep };

  AgentCore(Setup setup, NodeSystem& system);

  void begin();
  // Someone who knows the secret has called, or has written to stdin.
  void on_first_message(const std::shared_ptr<AbstractLink>& link, const LinkEnvelope& envelope);
  void on_signal(int signal, Receiver receiver);
  // Whatever started the agent has gone, or has written a byte to dismiss it.
  void on_starter_event(bool is_dismissal);
  void on_watchdog_gone();
  void on_head_exit(Error reason);
  void on_time();

  // From the attempt. `stuck` names the processes that SIGKILL could not end.
  void report(int attempt, Report report);
  void report(Report message) { report(attempt_ ? attempt_->number : 0, std::move(message)); }
  bool has_room() const { return !held_reports_ && can_pass_output(); }
  void on_processes_gone(const std::vector<std::string>& stuck);
  void on_cleaned_up();
  // is_output_drained() may have changed.
  void on_progress();

  // For the nodes below.
  void pass_down(const OrderEnvelope& order) { place_->branches.send(order); }
  void pass_up(ReportEnvelope envelope);

 private:
  enum class Stage {
    kLinked,
    kAwaitingMove,   // Its parent has gone over to the head that has moved.
    kOrphaned,       // Its parent has gone, and it has yet to decide what follows.
    kStoppingAlone,  // Slurm has cancelled the job.
    kAwaitingCall,
    kReturning,  // It has been called back, and is ending what is left of its attempt.
    kDismissed,
    kFinished,
  };

  // What exists once a parent has adopted this agent.
  struct Place {
    int index;
    std::string name;
    Timeouts timeouts;
    Uplink uplink;
    Branches branches;
  };

  struct Attempt {
    enum class Stage { kLive, kStopping, kCleaningUp, kEnded };

    int number = 0;
    Stage stage = Stage::kLive;
    bool is_stuck = false;  // Something of it could not be ended or removed.
    bool is_reported_cleared = false;
    bool has_lease_expired = false;
    std::optional<Milliseconds> clean_up_deadline;
    std::map<int, Milliseconds> signalled_by_slurm;  // By signal.
  };

  void on_adoption(const std::shared_ptr<AbstractLink>& link, const Adopt& adoption);
  void follow_moved_head(const std::shared_ptr<AbstractLink>& link, const Adopt& adoption);
  void take_place(const std::shared_ptr<AbstractLink>& link, const Adopt& adoption, Milliseconds lease_age = 0);
  bool can_pass_output() const { return place_->uplink.has_room(); }
  void send(ReportEnvelope envelope);
  void send_own(Report message) { send({place_->index, std::move(message)}); }
  void check_lease();
  void on_link_message(const LinkEnvelope& envelope);
  void on_order(OrderEnvelope envelope);
  bool obey_for_succession(Order& order);
  void release_reports();
  void outlive_starter();
  void obey_held_orders();
  void obey(Order order);
  void begin_attempt(Prepare preparation);
  void pass_signal(int signal);
  void stop(int signal);
  void stop_alone(int signal);
  bool is_attempt_over() const;
  bool is_detached() const { return unkept_output_ || successor_.term() > 0; }

  void on_link_broken(const std::string& reason);
  void drop_parent();
  void on_parent_gone(bool may_call_back);
  void on_timeout();
  void await_call();
  void set_timeout(std::optional<Milliseconds> delay);
  void reschedule();
  void leave();

  const Setup setup_;
  NodeSystem& system_;
  Successor successor_;
  SignalEchoes user_signals_;
  std::unique_ptr<Place> place_;
  std::optional<Attempt> attempt_;
  std::list<Order> held_orders_;
  std::int64_t output_count_ = 0;
  std::optional<std::deque<ReportEnvelope>> unkept_output_;  // Present once the job is detached.
  std::optional<std::vector<ReportEnvelope>> held_reports_;  // Present while the head moves.
  Milliseconds lease_began_ = 0;                             // For kAwaitingMove.
  bool starts_moving_head_ = false;
  bool outlives_starter_ = false;
  std::optional<Milliseconds> timeout_;  // Of the wait for a parent.
  std::optional<Milliseconds> resumption_;
  std::optional<Milliseconds> wake_time_;
  Stage stage_ = Stage::kLinked;
  bool has_lost_starter_ = false;
  bool was_called_back_ = false;  // So its parent is the head.
  bool parent_hung_up_ = false;   // As opposed to falling silent.
  bool terminated_ = false;       // It has had SIGTERM.
  bool may_be_called_ = false;
  bool is_last_attempt_ = false;
  bool is_suspended_ = false;
};

}  // namespace dlrun
