// PyTorch's TCPStore, which dlrun serves in place of rank 0.

#include "admission/admission.hpp"
#include "features/store/connection_ranks.hpp"
#include "features/store/server.hpp"
#include "features/store/wrong_address.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

using store::Caller;

// On the first node it serves the store. On every node it answers for that node's callers.
class Store : public Service {
 public:
  Store(const NodeContext& context, Descriptor listener)
      : context_(context),
        refusals_(context),
        rank_finder_(context),
        admission_(
            context, "store", "PyTorch's store", std::move(listener),
            {.on_admitted = [this](Caller caller) { admit(std::move(caller)); },
             .on_refused = [this](Caller caller,
                                  std::string who) { refusals_.add(std::move(caller.socket), std::move(who)); }}) {
    if (context.node.node_rank == 0)
      wrong_address_warning_.emplace(context, [this] { return server_ && server_->was_used(); });
  }

  void on_peer_message(const PeerMessage& message) override {
    admission_.on_peer_message(message);
    rank_finder_.on_peer_message(message);
  }

  void inspect(const Inspect& request, const std::shared_ptr<Inspected>& answer) override {
    if (context_.node.node_rank != 0 || request.depth < Inspect::Depth::kWaits) return;
    rank_finder_.begin(server_ ? &*server_ : nullptr, request.limit, [answer](store::ConnectionRanks found) {
      answer->store_visitors = std::move(found.connected);
      for (auto& blocked : found.blocked) answer->store_waits.push_back({blocked.rank, std::move(blocked.key)});
    });
  }

 private:
  void admit(Caller caller) {
    if (!server_) server_.emplace(context_);
    server_->serve(std::move(caller));
  }

  const NodeContext& context_;
  std::optional<store::Server> server_;  // From the first caller on.
  store::Refusals refusals_;
  store::ConnectionRankFinder rank_finder_;
  store::Admission admission_;
  std::optional<store::WrongAddressWarning> wrong_address_warning_;
};

}  // namespace

std::unique_ptr<Feature> make_store(NodeContext& context) {
  if (!context.job.frameworks.hosts_store) return nullptr;
  return std::make_unique<Store>(context, std::move(context.ports.master.socket));
}

}  // namespace dlrun
