// --tf-config. TensorFlow wants every worker's address and port before any of them starts. Each node holds a port for
// each of its workers and tells the first node, which sends the whole list to all.

#include "agent/serve/services.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

// Linux refuses to start a program with a longer variable.
constexpr std::size_t kLongestVariable = std::size_t{128} << 10U;
constexpr std::size_t kRoomForTheRest = 128;

class TfConfig : public Service {
 public:
  explicit TfConfig(const Venue& venue) : venue_(venue) {
    if (venue.node.node_rank == 0) by_node_.resize(venue.world.hosts.size());
    std::vector<std::string> endpoints;
    for (int local_rank = 0; local_rank < venue.node.workers; ++local_rank) {
      ports_.push_back(reserve_port());
      endpoints.push_back('"' + endpoint(venue.world.addresses[venue.node.node_rank], ports_.back().port) + '"');
    }
    venue.peer_message(Topic::kTfConfig, 0, {"node", join(endpoints, ",")});
  }

  bool is_ready() const override { return !workers_.empty(); }

  void on_peer_message(const PeerMessage& peer_message) override {
    if (peer_message.topic != Topic::kTfConfig || peer_message.fields.size() != 2) return;
    if (peer_message.fields[0] == "node") return collect(peer_message.from, peer_message.fields[1]);
    workers_ = peer_message.fields[1];
    venue_.on_ready();
  }

  // With no chief, TensorFlow takes worker 0 for it.
  void equip(int local_rank, Command& command) override {
    command.environment["TF_CONFIG"] =
        format(R"({{"cluster":{{"worker":[{}]}},"task":{{"type":"worker","index":{}}}}})", workers_,
               venue_.node.first_rank + local_rank);
  }

 private:
  void collect(int node_rank, const std::string& endpoints) {
    if (node_rank < 0 || node_rank >= std::ssize(by_node_)) return;
    by_node_[node_rank] = endpoints;
    if (++heard_ < by_node_.size()) return;
    const std::string all = join(by_node_, ",");
    if (all.size() + kRoomForTheRest <= kLongestVariable)
      return venue_.peer_message(Topic::kTfConfig, kEveryNode, {"all", all});
    venue_.report(
        Refused{{format("--tf-config: the addresses of {} workers do not fit in one variable", venue_.world.size),
                 "run one worker on each node, with --nproc-per-node 1"}});
  }

  const Venue& venue_;
  std::vector<BoundSocket> ports_;    // Held for the attempt; gRPC binds them all the same.
  std::vector<std::string> by_node_;  // On the first node.
  std::size_t heard_ = 0;
  std::string workers_;
};

}  // namespace

std::unique_ptr<Service> start_tf_config(const Venue& venue) {
  if (!venue.job.frameworks.tf_config) return nullptr;
  return std::make_unique<TfConfig>(venue);
}

}  // namespace dlrun
