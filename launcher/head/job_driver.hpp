#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "controller/controller.hpp"
#include "head/calls.hpp"
#include "head/control_server.hpp"
#include "head/detachment.hpp"
#include "head/head.hpp"
#include "head/recorder.hpp"
#include "head/requeuer.hpp"
#include "head/training_store.hpp"
#include "head/written_files.hpp"

namespace dlrun {

// Runs a job: it feeds the head's events to the Controller, and carries out its actions. It also answers dlrun-ctl,
// keeps the journal, writes the report and requeues.
class JobDriver : public Decider {
 public:
  // What a job whose nodes join does in its own way.
  class Followers {
   public:
    virtual ~Followers() = default;

    // Adds to `orders` what is to be sent for one of the Controller's.
    virtual void add_order(OrderEnvelope order, std::vector<OrderEnvelope>& orders) = 0;
    virtual void on_call_back(const Member& member) = 0;
    virtual void attach(int agent, std::string name, std::shared_ptr<Link> link) = 0;
    virtual void on_took_over() = 0;
    // It must conclude the head.
    virtual void on_resigned(const std::string& successor) = 0;
  };

  // With `inheritance`, the job has had another head before.
  explicit JobDriver(Head& head, Followers* followers = nullptr, std::optional<Inheritance> inheritance = std::nullopt);

  void begin() override;
  void handle(HeadEvent event) override;
  bool is_stopping() const override { return controller_.is_stopping(); }
  Milliseconds lease_age() const override;
  HeadState head_state() const override { return controller_.replicator().head_state(roll_call_ && inheritance_); }
  bool note_output(int agent, const Output& output) override;
  int finish(const Outcome& outcome, int status) override;

  Controller& controller() { return controller_; }
  void perform(Actions actions);

 private:
  void on_report(const ReportEnvelope& envelope);
  void on_stop_signal(int signal);
  void on_launch(const Launched& launched);
  void on_concluded(const Conclude& conclusion);
  bool serve_detached(const Fields& request, const Detachment::Answer& answer);
  std::vector<std::string> record_folders() const;
  void record_foreseen_end();
  void save_interim_report(const std::function<void()>& on_done);
  int save_report(int status);
  void stop_for_owner(int signal);
  void on_time_running_out(Milliseconds left);

  // In job_driver_succession.cpp.
  void bequeath_launch();
  void inherit();
  void on_arrived(const std::vector<CallBack>& agents, std::vector<std::shared_ptr<Link>> links, Actions actions);
  void attach(int agent, Member member, std::shared_ptr<Link> link);
  void detach();
  void on_not_moved(const Error& reason);
  void on_resigned(const std::string& successor);
  void replicate_output(std::string_view bytes);
  void replicate_journal();
  void look_for_witness();
  void ask_witness(const std::string& file);

  Head& head_;
  const Launch& launch_;
  Followers* const followers_;
  std::optional<Inheritance> inheritance_;  // Until the job is this head's.
  const bool is_successor_ = inheritance_.has_value();
  TrainingStore trainings_;
  Actions held_answers_;  // Until the trainings are stored.
  Controller controller_;
  Timer controller_timer_;
  CallBacks call_backs_;
  std::set<std::string> remarks_;
  WrittenFiles written_files_;
  std::optional<RollCall> roll_call_;  // Of a head that has moved.
  BackgroundTasks background_;
  Journal journal_{launch_.settings, inheritance_ ? inheritance_->replica.journal : ""};
  Recorder recorder_{journal_, controller_, launch_.settings.job};
  KeptOutput kept_output_;
  Farewell farewell_{head_, controller_, kept_output_, [this] { handle(BranchesDone{}); }};
  Detachment detachment_;
  ControlServer control_;
  std::optional<Requeuer> requeuer_;
  std::optional<std::string> first_checkpoint_;  // What the first attempt resumed from.
  bool may_go_on_elsewhere_ = false;
  bool is_moving_ = false;
  bool has_looked_for_witness_ = false;
  bool has_foreseen_end_ = false;
  bool awaits_allocation_ = launch_.transport.allocate;
  bool wants_requeue_ = false;  // The time limit has stopped the job, and nobody else has asked for its end.
};

}  // namespace dlrun
