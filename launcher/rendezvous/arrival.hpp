#pragma once

#include <optional>

#include "head/launch.hpp"
#include "os/watchdog.hpp"
#include "rendezvous/approach.hpp"
#include "rendezvous/lobby.hpp"

namespace dlrun {

// The time before a joined job exists: this dlrun becomes the host or a guest, and waits for the others.
class Arrival {
 public:
  // `listener` is open already where the outer launcher carries its port.
  Arrival(const Launch& launch, const Meeting& meeting, Descriptor listener, const Descriptor& lifeline);

  // Runs the event loop until all have come. An error without a message is another task's to report.
  Result<> wait();

  // Null for a guest.
  Lobby* lobby() { return lobby_ ? &*lobby_ : nullptr; }
  const std::vector<Roster::Berth>& berths() const { return berths_; }
  Approach::Reception take_reception() { return std::move(approach_->reception()); }

 private:
  Result<> listen();
  void host(Descriptor listener);
  void on_roster_change();
  void open_job();
  void on_welcome();
  void on_verdict(Verdict verdict);
  void on_signal(int signal);
  void fail(Error error);
  void end(Result<> result);
  void say(const std::string& text) const;
  std::string describe() const;

  const Launch& launch_;
  const Meeting& meeting_;
  std::optional<WatchdogLink> watchdog_;
  std::optional<Lobby> lobby_;
  std::optional<Approach> approach_;
  std::vector<Roster::Berth> berths_;
  std::optional<Error> failure_;
  std::string last_stranger_;
  std::optional<Result<>> result_;
  Timer notice_;
  Timer limit_;
  Timer last_call_;
};

}  // namespace dlrun
