#pragma once

#include "head/launcher.hpp"
#include "rendezvous/lobby.hpp"

namespace dlrun {

// The launcher of a job whose nodes have joined. It starts only its own node's agent; the others come with their links.
class HostingLauncher : public Launcher {
 public:
  HostingLauncher(Setup setup, const Meeting& meeting, Lobby& lobby, std::vector<Roster::Berth> berths,
                  InterfaceFilter own_interfaces);

 private:
  void begin() override;
  void on_report(ReportEnvelope envelope) override;
  int on_reported(const Outcome& outcome, int status) override;
  void add_order(OrderEnvelope order, std::vector<OrderEnvelope>& orders) override;
  void hand_port_over(Order& order);
  void reopen();
  void seat(int agent);
  void seat_latecomers();

  const Meeting& meeting_;
  Lobby& lobby_;
  std::vector<Roster::Berth> berths_;
  InterfaceFilter own_interfaces_;
  Timer reopening_{[this] { reopen(); }};
};

}  // namespace dlrun
