#include "rendezvous/hosting.hpp"

#include "os/sockets.hpp"
#include "rendezvous/deputy.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kPauseForPort = 20;

}  // namespace

HostingLauncher::HostingLauncher(Setup setup, const Meeting& meeting, Lobby& lobby, std::vector<Roster::Berth> berths,
                                 InterfaceFilter own_interfaces)
    : Launcher(std::move(setup)),
      meeting_(meeting),
      lobby_(lobby),
      berths_(std::move(berths)),
      own_interfaces_(std::move(own_interfaces)) {}

void HostingLauncher::begin() {
  const auto say = [this](const std::string& text) { console_.say(Verbosity::kNormal, "turned away: " + text); };
  lobby_.set_handlers({.on_change = [this] { seat_latecomers(); }, .on_stranger = say});
  for (int agent = 0; agent < std::ssize(berths_); ++agent) {
    if (berths_[agent].member != meeting_.self.id) seat(agent);
  }
  Launcher::begin();
  seat_latecomers();
}

// A guest runs its own command line, and without a secret may be anyone. So it is not sent this one, or the variables.
void HostingLauncher::add_order(OrderEnvelope order, std::vector<OrderEnvelope>& orders) {
  hand_port_over(order.message);
  const auto* own = std::get_if<Prepare>(&order.message);
  if (own == nullptr) return orders.push_back(std::move(order));
  Prepare for_guests = *own;
  for_guests.job = {
      .id = own->job.id, .output = {.directory = own->job.output.directory}, .recovery = own->job.recovery};
  for (int agent = 0; agent < std::ssize(berths_); ++agent) {
    if (order.agent == kEveryAgent || order.agent == agent)
      orders.push_back({agent, berths_[agent].member == meeting_.self.id ? *own : for_guests});
  }
}

// The nodes meet on the master port. The workers have it during an attempt that lacks no node, and the lobby otherwise.
void HostingLauncher::hand_port_over(Order& order) {
  if (!meeting_.port_handover) return;
  if (std::holds_alternative<FreePorts>(order)) reopening_.start(0);
  auto* preparation = std::get_if<Prepare>(&order);
  if (preparation == nullptr) return;
  JobSpec& job = preparation->job;
  if (std::ssize(controller_.attempt().participants()) < launch_.settings.nodes &&
      !job.overrides.contains("MASTER_PORT")) {
    job.frameworks.master_port.reset();
    return reopening_.start(0);
  }
  reopening_.stop();
  lobby_.close_door();
}

void HostingLauncher::reopen() {
  if (lobby_.is_open()) return;
  auto listener = listen_on_port(meeting_.ports[0]);
  listener ? lobby_.open_door(std::move(*listener)) : reopening_.start(kPauseForPort);
}

void HostingLauncher::seat_latecomers() {
  const auto berths = lobby_.roster().arrange(launch_.settings.shape);
  if (!berths || has_concluded()) return;
  for (const auto& berth : *berths) {
    if (!lobby_.is_waiting(berth.member)) continue;
    const int agent = static_cast<int>(berths_.size());
    berths_.push_back(berth);
    branches_.add_child(agent);
    Actions actions = controller_.on_joined(berth.host, monotonic_now());
    seat(agent);
    perform(std::move(actions));
  }
  lobby_.seat_the_rest([this](int signal) { perform(controller_.on_stop_signal(signal, monotonic_now())); });
}

void HostingLauncher::seat(int agent) {
  const Roster::Berth& berth = berths_[agent];
  auto link = lobby_.welcome(berth.member, {agent, berth.pooled, as_string(secret_)});
  branches_.attach_follower(agent, berth.host.name, std::move(link));
  controller_.on_announced(agent, berth.host.name);
}

void HostingLauncher::on_report(ReportEnvelope envelope) {
  if (berths_.at(envelope.agent).member == meeting_.self.id) narrow_interfaces(envelope, own_interfaces_);
  // Its dlrun ends too, and another may come in its place.
  if (std::holds_alternative<Lost>(envelope.message) && berths_[envelope.agent].member != meeting_.self.id)
    lobby_.forget_node_of(berths_[envelope.agent].member);
  Launcher::on_report(std::move(envelope));
}

// Only now, since mpirun ends every task as soon as one has failed.
int HostingLauncher::on_reported(const Outcome& outcome, int status) {
  const int final_status = Launcher::on_reported(outcome, status);
  lobby_.pronounce({outcome.failure});
  return final_status;
}

}  // namespace dlrun
