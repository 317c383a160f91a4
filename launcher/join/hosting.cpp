#include "join/hosting.hpp"

#include "base/format.hpp"
#include "join/deputy.hpp"

namespace dlrun {

HostingLauncher::HostingLauncher(Setup setup, const Meeting& meeting, Lobby& lobby, std::vector<Roster::Berth> berths,
                                 InterfaceFilter own_interfaces)
    : Launcher(std::move(setup)),
      meeting_(meeting),
      lobby_(lobby),
      berths_(std::move(berths)),
      own_interfaces_(std::move(own_interfaces)) {}

void HostingLauncher::begin() {
  const auto say = [this](const std::string& text) { console_.say(Verbosity::kNormal, "turned away: " + text); };
  lobby_.set_handlers(
      {.on_change = [] {}, .on_conflict = [say](const Error& error) { say(error.message); }, .on_stranger = say});
  for (int agent = 0; agent < std::ssize(berths_); ++agent) {
    if (berths_[agent].member != meeting_.self.id) seat(agent);
  }
  lobby_.seat_the_rest([this](int signal) { perform(controller_.on_stop_signal(signal, monotonic_now())); });
  Launcher::begin();
}

void HostingLauncher::seat(int agent) {
  const Roster::Berth& berth = berths_[agent];
  auto link = lobby_.welcome(berth.member, {agent, berth.pooled, std::string(secret_.begin(), secret_.end())});
  branches_.attach_guest(agent, berth.host.name, std::move(link));
  controller_.on_announced(agent, berth.host.name);
}

void HostingLauncher::on_report(Envelope envelope) {
  if (berths_.at(envelope.agent).member == meeting_.self.id) narrow_interfaces(envelope, own_interfaces_);
  Launcher::on_report(std::move(envelope));
}

// Only now, since mpirun ends every task as soon as one has failed.
void HostingLauncher::on_reported(const Outcome& outcome) { lobby_.pronounce({outcome.failure}); }

}  // namespace dlrun
