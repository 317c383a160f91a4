#pragma once

#include "join/lobby.hpp"
#include "root/launcher.hpp"

namespace dlrun {

// The launcher of a job whose nodes have joined. It starts only its own node's agent; the others come with their links.
class HostingLauncher : public Launcher {
 public:
  HostingLauncher(Setup setup, const Meeting& meeting, Lobby& lobby, std::vector<Roster::Berth> berths,
                  InterfaceFilter own_interfaces);

 private:
  void begin() override;
  void on_report(Envelope envelope) override;
  int on_reported(const Outcome& outcome, int status) override;
  void add_order(Envelope order, std::vector<Envelope>& orders) override;
  void hand_port_over(Message& order);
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
