#pragma once

#include "head/station.hpp"
#include "rendezvous/approach.hpp"

namespace dlrun {

// A guest's station. It stands between the launcher and the node's agent, keeps the ranks' streams on this node, and
// sees to it that the agent runs this dlrun's own command line, never one from the network.
class Deputy : public Station {
 public:
  Deputy(Setup setup, const Meeting& meeting, Approach::Reception reception);

  // After run(): it has lost the host, in a job that may go on.
  bool should_return() const { return should_return_; }

 private:
  void begin() override;
  void on_report(ReportEnvelope envelope) override;
  void on_failure(Error error) override;
  void on_branches_done() override;
  void on_stop_signal(int signal) override;
  void on_user_signal(int signal) override { tell(Signalled{signal, true}); }
  void on_impatience() override;
  bool is_stopping() const override { return stop_signal_ != 0 || stopping_; }

  void on_link_message(LinkEnvelope envelope);
  void on_order(OrderEnvelope envelope);
  JobSpec own_job_within(const JobSpec& launchers) const;
  void tell(Report message);
  void end(std::optional<Error> failure);

  const Meeting& meeting_;
  Approach::Reception reception_;
  std::optional<int> agent_;
  int attempt_ = 0;
  int stop_signal_ = 0;
  bool stopping_ = false;
  bool should_return_ = false;
};

// Leaves out the interfaces that a node's own --iface or --local-addr does not admit.
void narrow_interfaces(ReportEnvelope& report, const InterfaceFilter& filter);

}  // namespace dlrun
