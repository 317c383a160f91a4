#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "features/mpi/pmi_server.hpp"
#include "features/mpi/pmix_server.hpp"
#include "features/mpi/settings.hpp"
#include "os/background.hpp"
#include "variables/nesting.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

// A stalled home directory must not hold up the workers.
constexpr Milliseconds kTimeToRead = 2 * kSecond;

// Which library a worker will load cannot be known, so it is offered both protocols.
class Mpi : public Service {
 public:
  Mpi(const NodeContext& context, std::string_view offer)
      : context_(context),
        init_tracker_(context),
        defaults_(prepare_mpi_defaults(context)),
        reading_([this] { background_.cancel(); }) {
    if (offer != "pmix") pmi_.emplace(context, init_tracker_);
    if (offer != "pmi") pmix_.emplace(context, init_tracker_);
  }

  void serve(const Hold& hold) override {
    if (context_.world.hosts.size() == 1 || context_.node.interface.empty()) return;
    reading_.start(kTimeToRead);
    const auto choose = [environment = context_.command.environment, interface = context_.node.interface] {
      return choose_mpi_interfaces(environment, interface);
    };
    background_.run(choose,
                    [this, hold](const Environment& chosen) { defaults_.insert(chosen.begin(), chosen.end()); });
  }

  void equip(int local_rank, Command& command) override {
    for (const auto& [name, value] : defaults_) set_default(command.environment, name, value);
    if (pmi_) pmi_->equip(local_rank, command.environment);
    if (pmix_) pmix_->equip(local_rank, command.environment);
  }

  void on_peer_message(const PeerMessage& message) override {
    if (message.topic != "mpi") return;
    init_tracker_.on_peer_message(message);
    if (pmi_) pmi_->on_peer_message(message);
    if (pmix_) pmix_->on_peer_message(message);
  }

  // The rank's last words, such as an abort, may still be unread.
  void on_exit(int local_rank, int wait_status) override {
    if (pmi_) pmi_->on_exit();
    if (pmix_) pmix_->catch_up();
    init_tracker_.on_exit(local_rank, wait_status);
  }

 private:
  const NodeContext& context_;
  InitTracker init_tracker_;
  Environment defaults_;
  Timer reading_;
  BackgroundTasks background_;
  std::optional<PmiServer> pmi_;
  std::optional<PmixServer> pmix_;
};

}  // namespace

std::unique_ptr<Feature> make_mpi(NodeContext& context) {
  const std::string offer = lookup(context.command.environment, "DLRUN_MPI").value_or("both");
  if (offer == "none") return nullptr;
  if (offer == "both" || offer == "pmix" || offer == "pmi") return std::make_unique<Mpi>(context, offer);
  context.report(Refused{Error{format("DLRUN_MPI is {}", quote(offer)), "it can be both, pmix, pmi or none"}});
  return nullptr;
}

}  // namespace dlrun
