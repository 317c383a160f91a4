#include "services/services.hpp"
#include "services/store/admission.hpp"
#include "services/store/refusals.hpp"
#include "services/store/server.hpp"

namespace dlrun {
namespace {

// On the first node it serves the store, and on every node it vouches for that node's callers.
class StoreService : public Service {
 public:
  StoreService(const Venue& venue, Descriptor listener)
      : venue_(venue),
        refusals_(venue),
        admission_(
            venue, Topic::kStore, "PyTorch's store", std::move(listener),
            {.on_admitted = [this](store::Caller caller) { serve(std::move(caller)); },
             .on_refused = [this](store::Caller caller,
                                  std::string who) { refusals_.add(std::move(caller.socket), std::move(who)); }}) {}

  void on_relay(const Relay& relay) override { admission_.on_relay(relay); }

 private:
  void serve(store::Caller caller) {
    if (!server_) server_.emplace(venue_);
    server_->serve(std::move(caller));
  }

  const Venue& venue_;
  std::optional<store::Server> server_;  // From the first caller on.
  store::Refusals refusals_;
  store::Admission admission_;
};

}  // namespace

std::unique_ptr<Service> start_store(const Venue& venue, Descriptor listener) {
  return std::make_unique<StoreService>(venue, std::move(listener));
}

}  // namespace dlrun
