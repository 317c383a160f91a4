#include <optional>

#include "agent/serve/mpi/pmi_server.hpp"
#include "agent/serve/mpi/pmix_server.hpp"
#include "agent/serve/mpi/settings.hpp"
#include "agent/serve/services.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/background.hpp"
#include "variables/nesting.hpp"

namespace dlrun {
namespace {

// A stalled home directory must not hold up the workers.
constexpr Milliseconds kTimeToRead = 2 * kSecond;

// Which library a worker will load cannot be known, so it is offered both protocols.
class Mpi : public Service {
 public:
  Mpi(const Venue& venue, std::string_view offer)
      : venue_(venue),
        attendance_(venue),
        defaults_(prepare_mpi_defaults(venue)),
        reading_([this] { venue_.on_ready(); }) {
    if (offer != "pmix") pmi_.emplace(venue, attendance_);
    if (offer != "pmi") pmix_.emplace(venue, attendance_);
    if (venue.world.hosts.size() > 1 && !venue.node.interface.empty()) choose_interfaces();
  }

  bool is_ready() const override { return !reading_.is_running(); }

  void equip(int local_rank, Command& command) override {
    for (const auto& [name, value] : defaults_) set_default(command.environment, name, value);
    if (pmi_) pmi_->equip(local_rank, command.environment);
    if (pmix_) pmix_->equip(local_rank, command.environment);
  }

  void on_peer_message(const PeerMessage& peer_message) override {
    if (peer_message.topic != Topic::kMpi) return;
    attendance_.on_peer_message(peer_message);
    if (pmi_) pmi_->on_peer_message(peer_message);
    if (pmix_) pmix_->on_peer_message(peer_message);
  }

  // The rank's last words, such as an abort, may still be unread.
  void on_exit(int local_rank, int wait_status) override {
    if (pmi_) pmi_->on_exit();
    if (pmix_) pmix_->catch_up();
    attendance_.on_exit(local_rank, wait_status);
  }

 private:
  void choose_interfaces() {
    reading_.start(kTimeToRead);
    run_in_background(
        [this, environment = venue_.environment, interface = venue_.node.interface, alive = std::weak_ptr(alive_)] {
          return [this, alive, chosen = choose_mpi_interfaces(environment, interface)] {
            if (alive.expired() || is_ready()) return;
            defaults_.insert(chosen.begin(), chosen.end());
            reading_.stop();
            venue_.on_ready();
          };
        });
  }

  const Venue& venue_;
  Attendance attendance_;
  Environment defaults_;
  Timer reading_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::optional<PmiServer> pmi_;
  std::optional<PmixServer> pmix_;
};

// Keeps the workers from starting.
class Standstill : public Service {
 public:
  bool is_ready() const override { return false; }
};

}  // namespace

std::unique_ptr<Service> start_mpi(const Venue& venue) {
  const std::string offer = lookup(venue.environment, "DLRUN_MPI").value_or("both");
  if (offer == "none") return nullptr;
  if (offer == "both" || offer == "pmix" || offer == "pmi") return std::make_unique<Mpi>(venue, offer);
  venue.report(Refused{Error{format("DLRUN_MPI is {}", quote(offer)), "it can be both, pmix, pmi or none"}});
  return std::make_unique<Standstill>();
}

}  // namespace dlrun
