#include "base/format.hpp"
#include "base/text.hpp"
#include "devices/masks.hpp"
#include "variables/ranks.hpp"

namespace dlrun {
namespace {

bool sets_mask(const Seat& seat) {
  const auto& gpus = seat.node.gpus;
  return gpus && !gpus->ids.empty() &&
         (gpus->narrowed || seat.hardware.binding.one_gpu || seat.hardware.machine.mask_is_wrong);
}

}  // namespace

void add_device_variables(const Seat& seat, Environment& variables) {
  const auto device = seat.node.device_of(seat.local_rank);
  if (!device || !seat.node.gpus) return;
  const auto& ids = seat.node.gpus->ids;
  const bool one_gpu = seat.hardware.binding.one_gpu;
  variables["DLRUN_DEVICE"] = std::to_string(one_gpu ? 0 : *device);
  variables["DLRUN_GPU"] = ids[*device];
  if (!sets_mask(seat)) return;
  const auto block = seat.binding().gpus;
  variables[seat.hardware.machine.mask_variable] =
      one_gpu && block.empty() ? ids[*device] : join(one_gpu ? block : ids, ",");
}

void add_device_defaults(const Seat& seat, Environment& variables) {
  if (seat.hardware.machine.needs_bus_order) variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  if (const std::string nic = seat.binding().nic; !nic.empty()) variables["DLRUN_NIC"] = nic;
  // NCCL refuses two ranks on one GPU unless it takes them for two hosts.
  if (seat.node.gpus && seat.node.gpus->rehearsal)
    variables["NCCL_HOSTID"] = format("{}-rank{}", seat.job.id, seat.rank());
}

void remove_replaced_masks(const Seat& seat, Environment& base) {
  // They would be applied to what the new mask leaves.
  if (sets_mask(seat) && seat.hardware.machine.mask_variable == kRocmMask) {
    for (const char* name : kSecondRocmMasks) base.erase(name);
  }
}

}  // namespace dlrun
