#pragma once

#include <memory>
#include <optional>

#include "agent/branches.hpp"
#include "agent/node.hpp"
#include "agent/uplink.hpp"
#include "os/guard.hpp"
#include "wire/listener.hpp"

namespace dlrun {

// One node's place in the tree: it passes orders down and reports up, and has its Node do those meant for it.
// It stops the event loop when it has lost its parent or its guard, whether or not the job is over. Only in
// a job that Slurm has cancelled does it outlive its parent, to give the workers their grace period.
class Agent {
 public:
  struct Setup {
    Bootstrap bootstrap;
    Contact contact;
    Descriptor lifeline;
    Descriptor listener;          // Empty if nobody will call.
    std::shared_ptr<Link> stdio;  // The link to the parent; empty if the parent will call.
    Descriptor starter;           // Otherwise stdin, whose end means that srun or ssh has gone.
    bool slurm_task = false;
  };

  Agent(Setup setup, ScratchSpace& scratch);

  // Call once the loop has stopped and the workers are dead. It may block.
  void give_up_claim();

 private:
  void on_first_message(const std::shared_ptr<Link>& link, const Envelope& envelope);
  void on_order(Envelope envelope);
  void probe(const Probe& probe);
  void on_own_signal(ReceivedSignal signal);
  void on_signal(int signal);
  void on_parent_gone();
  void stop_alone();
  void report(Message message);
  void finish_when_done();
  void leave();

  // What exists once a parent has adopted this agent.
  struct Place {
    Place(Agent& agent, const std::shared_ptr<Link>& link, const Adopt& adoption);

    int index;
    Uplink uplink;
    Branches branches;
    Node node;
  };

  ScratchSpace& scratch_;
  Secret secret_;
  Contact contact_;
  Ward ward_;
  Watch starter_;
  Timer patience_;
  std::shared_ptr<Link> stdio_;
  std::optional<Listener> listener_;
  std::unique_ptr<Dial> probe_;
  std::unique_ptr<Place> place_;
  bool slurm_task_;
  bool terminated_ = false;  // It has had SIGTERM.
  bool orphaned_ = false;
  bool finished_ = false;
};

}  // namespace dlrun
