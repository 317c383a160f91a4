// Tells the workers' libraries which interface and which name for the first node work on this one.

#include "machine/library_network.hpp"
#include "os/background.hpp"
#include "variables/nesting.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

class LibraryNetworkFeature : public Feature {
 public:
  explicit LibraryNetworkFeature(NodeContext& context) : context_(context) {}

  void place(const Hold& hold) override {
    const auto choose = [node = context_.node, command = context_.command, world = context_.world,
                         is_simulated = context_.job.simulated] {
      return std::pair(choose_library_network(node, command, is_simulated),
                       find_master_name(world, node.node_rank == 0));
    };
    background_.run(choose, [this, hold](const std::pair<LibraryNetwork, std::string>& chosen) {
      const auto& [network, master_name] = chosen;
      for (const auto& [name, value] : network.defaults) set_default(context_.command.environment, name, value);
      for (const Error& fault : network.faults) context_.report(Remark{fault.message + "; " + fault.hint});
      context_.node.interface = network.interface;
      context_.world.master_name = master_name;
    });
  }

  void on_stop() override { background_.cancel(); }

 private:
  NodeContext& context_;
  BackgroundTasks background_;
};

}  // namespace

std::unique_ptr<Feature> make_library_network(NodeContext& context) {
  return std::make_unique<LibraryNetworkFeature>(context);
}

}  // namespace dlrun
