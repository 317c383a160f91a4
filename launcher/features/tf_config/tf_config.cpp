// --tf-config. TensorFlow wants every worker's address and port before any of them starts. Each node holds a port for
// each of its workers and tells the first node, which sends the whole list to all.

#include "base/format.hpp"
#include "base/text.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

// Linux refuses to start a program with a longer variable.
constexpr std::size_t kLongestVariable = std::size_t{128} << 10U;
constexpr std::size_t kRoomForTheRest = 128;

class TfConfig : public Service {
 public:
  explicit TfConfig(const NodeContext& context) : context_(context) {
    if (context.node.node_rank == 0) by_node_.resize(context.world.hosts.size());
    std::vector<std::string> endpoints;
    for (int local_rank = 0; local_rank < context.node.workers; ++local_rank) {
      ports_.push_back(reserve_port());
      endpoints.push_back('"' + endpoint(context.world.addresses[context.node.node_rank], ports_.back().port) + '"');
    }
    context.send_to_peer("tf_config", 0, {"node", join(endpoints, ",")});
  }

  void serve(const Hold& hold) override { hold_ = hold; }

  void on_peer_message(const PeerMessage& message) override {
    if (message.topic != "tf_config" || message.fields.size() != 2) return;
    if (message.fields[0] == "node") return collect(message.from, message.fields[1]);
    workers_ = message.fields[1];
    hold_.reset();
  }

  // With no chief, TensorFlow takes worker 0 for it.
  void equip(int local_rank, Command& command) override {
    command.environment["TF_CONFIG"] =
        format(R"({{"cluster":{{"worker":[{}]}},"task":{{"type":"worker","index":{}}}}})", workers_,
               context_.node.first_rank + local_rank);
  }

  void on_hook_frame(int /*local_rank*/, const Fields& fields) override {
    if (fields.size() == 2 && fields[0] == "tf_config") (fields[1] == "read" ? was_read_ : was_watched_) = true;
  }
  void on_exit(int /*local_rank*/, int wait_status) override {
    ended_well_ += wait_status == 0 && !context_.is_asked_to_stop ? 1 : 0;
  }

  // A job that was cut short may not have got as far, and only a Python with the hooks can tell.
  void finish(const Hold& /*hold*/) override {
    if (context_.node.node_rank != 0 || was_read_ || !was_watched_ || ended_well_ < context_.node.workers) return;
    context_.report(Warning{
        "--tf-config had no effect: the script never read TF_CONFIG\n"
        "hint: TensorFlow's workers train together only under a strategy, such as MultiWorkerMirroredStrategy"});
  }

 private:
  void collect(int node_rank, const std::string& endpoints) {
    if (node_rank < 0 || node_rank >= std::ssize(by_node_)) return;
    by_node_[node_rank] = endpoints;
    if (++heard_ < by_node_.size()) return;
    const std::string all = join(by_node_, ",");
    if (all.size() + kRoomForTheRest <= kLongestVariable)
      return context_.send_to_peer("tf_config", kEveryNode, {"all", all});
    context_.report(
        Refused{{format("--tf-config: the addresses of {} workers do not fit in one variable", context_.world.size),
                 "run one worker on each node, with --nproc-per-node 1"}});
  }

  const NodeContext& context_;
  std::vector<BoundSocket> ports_;    // Held for the attempt; gRPC binds them all the same.
  std::vector<std::string> by_node_;  // On the first node.
  std::size_t heard_ = 0;
  std::string workers_;
  Hold hold_;
  int ended_well_ = 0;
  bool was_watched_ = false;
  bool was_read_ = false;
};

}  // namespace

std::unique_ptr<Feature> make_tf_config(NodeContext& context) {
  if (!context.job.frameworks.tf_config) return nullptr;
  return std::make_unique<TfConfig>(context);
}

}  // namespace dlrun
