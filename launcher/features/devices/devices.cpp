// Finds the node's GPUs and cores, claims those that the head chooses, and binds the ranks to them.

#include "features/devices/gpu_claims.hpp"
#include "machine/discovery.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

class DeviceFeature : public Feature {
 public:
  explicit DeviceFeature(NodeContext& context) : context_(context), claims_(context.agent.lasting<GpuClaims>()) {
    claims_.stop_waiting();
  }

  void prepare(const Hold& hold) override {
    const Environment& environment = context_.command.environment;
    if (!needs_discovery(environment, context_.job.binding)) return;
    hold_ = hold;
    discovery_.emplace(environment, context_.job.binding, context_.host, context_.timeouts.start,
                       [this](Result<Machine> machine) {
                         if (!machine) return context_.report(Refused{machine.error()});
                         for (auto& note : std::exchange(machine->notes, {})) context_.report(Remark{std::move(note)});
                         context_.hardware.machine = std::move(*machine);
                         hold_.reset();
                       });
  }

  void on_ready(Ready& ready) override { ready.gpus = context_.hardware.machine.gpu_ids(); }

  void place(const Hold& /*hold*/) override {
    Hardware& hardware = context_.hardware;
    hardware.binding = bind_node(hardware.machine, context_.node, context_.job.binding);
    for (const auto& note : hardware.binding.notes) context_.report(Remark{note});
    for (const auto& detail : hardware.binding.details) context_.report(Remark{detail, true});
  }

  // The stop ends discovery's process too, which says nothing about the node.
  void on_stop() override {
    discovery_.reset();
    claims_.stop_waiting();
  }

 private:
  NodeContext& context_;
  GpuClaims& claims_;
  std::optional<Discovery> discovery_;
  Hold hold_;
};

}  // namespace

std::unique_ptr<Feature> make_devices(NodeContext& context) { return std::make_unique<DeviceFeature>(context); }

void obey(NodeContext& context, Reserve order) {
  context.agent.lasting<GpuClaims>().reserve(
      std::move(order), {context.job.id, context.job.gpus, context.host, context.hardware.machine.gpus,
                         lookup(context.command.environment, "SLURM_STEP_GPUS").value_or("")});
}

}  // namespace dlrun
