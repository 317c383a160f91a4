#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "controller/controller.hpp"
#include "head/control_server.hpp"
#include "head/detachment.hpp"
#include "head/head.hpp"
#include "head/recorder.hpp"
#include "head/requeuer.hpp"
#include "head/training_store.hpp"
#include "net/dial.hpp"

namespace dlrun {

// Keeps calling agents that were lost. One that was only cut off, or whose parent in the tree has died, has killed its
// workers and waits for this call.
class CallBacks {
 public:
  using Handler = std::function<void(int agent, Member, std::shared_ptr<Link>)>;

  CallBacks(const Secret& secret, Milliseconds timeout, Handler on_answer)
      : secret_(secret), timeout_(timeout), on_answer_(std::move(on_answer)) {}

  void begin(int agent, Member member);
  void cancel_all() { calls_.clear(); }

 private:
  struct Calling {
    Member member;
    Milliseconds until = 0;
    Timer pause;
    std::unique_ptr<Dial> dial;
  };

  void call(int agent);

  Secret secret_;
  Milliseconds timeout_;
  Handler on_answer_;
  std::map<int, Calling> calls_;
};

// Runs a job: it feeds the head's events to the Controller, and carries out its actions. It also answers dlrun-ctl,
// keeps the journal, writes the report and requeues.
class JobDriver : public Decider {
 public:
  // Adds to `orders` what is to be sent for one of the Controller's.
  using OrderFilter = std::function<void(OrderEnvelope order, std::vector<OrderEnvelope>& orders)>;

  explicit JobDriver(Head& head, OrderFilter filter = nullptr);

  void begin() override;
  void handle(HeadEvent event) override;
  bool is_stopping() const override { return controller_.is_stopping(); }
  int finish(const Outcome& outcome, int status) override;

  Controller& controller() { return controller_; }
  void perform(Actions actions);

  // For a job whose terminal has been replaced: lets the front go, and answers the calls of dlrun-ctl detach. `host`
  // has the head from now on. `on_done` follows when the terminal has written what it had.
  void release_front(FrontRelease::Sequel sequel, const std::string& host, std::function<void()> on_done = nullptr);

 private:
  void on_report(const ReportEnvelope& envelope);
  void on_stop_signal(int signal);
  void on_launch(const Launched& launched);
  void detach();
  void replicate(const std::string& bytes);
  std::vector<std::string> record_folders() const;
  void record_foreseen_end();
  int save_report(int status);
  void stop_for_owner(int signal);
  void on_time_running_out(Milliseconds left);

  Head& head_;
  const Launch& launch_;
  const OrderFilter filter_;
  TrainingStore trainings_;
  Actions held_answers_;  // Until the trainings are stored.
  Controller controller_;
  Timer controller_timer_;
  CallBacks call_backs_;
  std::set<std::string> remarks_;
  Journal journal_{launch_.settings, ""};
  Recorder recorder_{journal_, controller_, launch_.settings.job};
  KeptOutput kept_output_;
  Detachment detachment_;
  ControlServer control_;
  std::optional<Requeuer> requeuer_;
  std::optional<std::string> first_checkpoint_;  // What the first attempt resumed from.
  bool has_foreseen_end_ = false;
  bool awaits_allocation_ = launch_.transport.allocate;
  bool wants_requeue_ = false;  // The time limit has stopped the job, and nobody else has asked for its end.
};

}  // namespace dlrun
