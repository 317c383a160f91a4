#include "agent/serve/store/store.hpp"

#include "agent/serve/services.hpp"
#include "agent/serve/store/admission.hpp"
#include "agent/serve/store/census.hpp"
#include "agent/serve/store/refusals.hpp"
#include "agent/serve/store/server.hpp"
#include "agent/serve/store/strays.hpp"

namespace dlrun {
namespace {

using store::Caller;

// On the first node it serves the store. On every node it answers for that node's callers.
class Store : public StoreService {
 public:
  Store(const Venue& venue, Descriptor listener)
      : venue_(venue),
        refusals_(venue),
        census_taker_(venue),
        admission_(
            venue, Topic::kStore, "PyTorch's store", std::move(listener),
            {.on_admitted = [this](Caller caller) { serve(std::move(caller)); },
             .on_refused = [this](Caller caller,
                                  std::string who) { refusals_.add(std::move(caller.socket), std::move(who)); }}) {
    if (venue.node.node_rank == 0) stray_watch_.emplace(venue, [this] { return server_ && server_->was_used(); });
  }

  void on_peer_message(const PeerMessage& peer_message) override {
    admission_.on_peer_message(peer_message);
    census_taker_.on_peer_message(peer_message);
  }

  void take_census(Milliseconds limit, std::function<void(StoreCensus)> on_done) override {
    census_taker_.begin(server_ ? &*server_ : nullptr, limit, std::move(on_done));
  }

 private:
  void serve(Caller caller) {
    if (!server_) server_.emplace(venue_);
    server_->serve(std::move(caller));
  }

  const Venue& venue_;
  std::optional<store::Server> server_;  // From the first caller on.
  store::Refusals refusals_;
  store::CensusTaker census_taker_;
  store::Admission admission_;
  std::optional<store::StrayWatch> stray_watch_;
};

}  // namespace

std::unique_ptr<Service> start_store(const Venue& venue, Descriptor listener) {
  return std::make_unique<Store>(venue, std::move(listener));
}

}  // namespace dlrun
