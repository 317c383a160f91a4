#pragma once

#include <set>

#include "controller/controller.hpp"
#include "head/callbacks.hpp"
#include "head/control_server.hpp"
#include "head/requeuer.hpp"
#include "head/station.hpp"

namespace dlrun {

// The root of the tree. It feeds events to the Controller and carries out its actions.
class Launcher : public Station {
 public:
  explicit Launcher(Setup setup);

 protected:
  void begin() override;
  void on_report(ReportEnvelope envelope) override;
  void perform(Actions actions);
  // Adds to `orders` what is to be sent for one of the Controller's.
  virtual void add_order(OrderEnvelope order, std::vector<OrderEnvelope>& orders) {
    orders.push_back(std::move(order));
  }
  int on_reported(const Outcome& outcome, int status) override;

  Controller controller_;

 private:
  void on_announced(int agent, const std::string& name) override;
  void on_failure(Error error) override;
  void on_host_failure(int agent, Error error) override;
  void on_branches_done() override;
  void on_stop_signal(int signal) override;
  void on_user_signal(int signal) override;
  void on_impatience() override { on_branches_done(); }
  bool is_stopping() const override { return controller_.is_stopping(); }
  void on_launch(const Launched& launched);
  void save_interim_report();
  int save_report(int status);
  void stop_for_owner(int signal);
  void on_time_running_out(Milliseconds left);

  Timer controller_timer_;
  CallBacks call_backs_;
  std::set<std::string> remarks_;
  Conclude conclusion_;
  ControlServer control_;
  std::optional<Requeuer> requeuer_;
  std::optional<std::string> first_checkpoint_;  // What the first attempt resumed from.
  bool has_interim_report_ = false;
  bool wants_requeue_ = false;  // The time limit has stopped the job, and nobody else has asked for its end.
};

// For a job whose agents dlrun starts itself. `started` are the bootstraps, if the terminal runs them.
[[noreturn]] void run_launcher(const Launch& launch, std::vector<Bootstrap> bootstraps,
                               std::vector<StartedBootstrap> started, FromFront front);

}  // namespace dlrun
