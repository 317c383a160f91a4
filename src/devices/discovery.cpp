#include "devices/discovery.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "devices/drivers.hpp"
#include "devices/masks.hpp"
#include "devices/topology.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

constexpr const char* kDeviceOrder = "CUDA_DEVICE_ORDER";

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::optional<Topology> try_topology() {
#ifdef DLRUN_HAS_HWLOC
  return load_topology();
#else
  return std::nullopt;
#endif
}

std::vector<Device> in_order_of(const std::vector<std::string>& buses, const std::vector<Device>& devices) {
  std::vector<Device> ordered;
  for (const auto& bus : buses) {
    const auto found = std::find_if(devices.begin(), devices.end(), [&](const Device& one) { return one.bus == bus; });
    ordered.push_back(found == devices.end() ? Device{.bus = bus} : *found);
  }
  return ordered;
}

// CUDA counts "fastest first" unless it is told to go by address. Among equal GPUs, telling it so changes nothing that
// a user could rely on. Among unequal ones it would, so then CUDA itself is asked.
Machine grant_nvidia(const Environment& environment, std::vector<Device> devices) {
  const bool has_order = environment.contains(kDeviceOrder);  // Even an empty one reaches the workers.
  const bool by_bus = lookup(environment, kDeviceOrder) == "PCI_BUS_ID";
  const auto any = [&](auto test) { return std::any_of(devices.begin(), devices.end(), test); };
  const bool equal = !any([&](const Device& one) { return one.model != devices[0].model; });
  const bool by_index = !lookup(environment, kCudaMask).value_or("").starts_with("GPU-") &&
                        !any([](const Device& one) { return !one.mig_instances.empty(); });
  const bool must_ask = by_index && devices.size() > 1 && !by_bus && (has_order || !equal);
  const auto buses = must_ask ? ask_cuda_order() : std::nullopt;
  if (buses) devices = in_order_of(*buses, devices);

  Machine machine = grant_by_cuda_rules(environment, devices);
  machine.needs_bus_order = by_index && devices.size() > 1 && !has_order && equal;
  if (must_ask && !buses) {
    for (auto& gpu : machine.gpus) gpu.bus.clear();
    for (auto& gpu : machine.pool) gpu.bus.clear();
    machine.notes.push_back(format(
        "CUDA did not say which GPU is which, so ranks may not be near theirs; set {}=PCI_BUS_ID", kDeviceOrder));
  }
  return machine;
}

Machine grant_described(const Environment& environment, const Topology& topology) {
  if (topology.gpus_are_amd) return grant_by_rocm_rules(environment, topology.gpus);
  const bool recorded = !topology.cuda_order.empty() && lookup(environment, kDeviceOrder) != "PCI_BUS_ID";
  return grant_by_cuda_rules(environment, recorded ? in_order_of(topology.cuda_order, topology.gpus) : topology.gpus);
}

// NVIDIA's come first, since a desktop's processor may have AMD graphics beside them.
std::optional<Machine> ask_drivers(const Environment& environment, std::vector<std::string>& notes) {
  auto nvidia = ask_nvml(notes);
  if (!nvidia) nvidia = read_nvidia_proc("");
  if (nvidia) return grant_nvidia(environment, std::move(*nvidia));
  const auto amd = read_kfd("");
  return amd ? std::optional(grant_by_rocm_rules(environment, amd)) : std::nullopt;
}

// Whoever has confined dlrun to some cores means them for the GPUs that came with them: Slurm's grant, or the mask's.
void narrow_pool(const Environment& environment, bool is_confined, Machine& machine) {
  const auto step = lookup(environment, "SLURM_STEP_GPUS");
  const auto granted = parse_gpu_mask(step.value_or(lookup(environment, "SLURM_JOB_GPUS").value_or("")));
  const bool has_own_cores =
      step && is_confined && lookup(environment, "SLURM_GTIDS").value_or("").find(',') != std::string::npos;
  if (granted.empty() ? is_confined : has_own_cores) {
    machine.pool.clear();
  } else if (machine.pool.empty()) {
    for (const auto& id : granted) machine.pool.push_back({id});
  } else if (!granted.empty() && granted.size() < machine.pool.size()) {  // So no cgroup has renumbered them.
    std::erase_if(machine.pool, [&](const Gpu& gpu) { return std::ranges::count(granted, gpu.id) == 0; });
  }
  if (!std::ranges::all_of(machine.gpus, [&](const Gpu& gpu) { return machine.slot_of(gpu).has_value(); }))
    machine.pool = machine.gpus;
}

void add_layout(const Environment& environment, const Topology& topology, bool within_affinity, Machine& machine) {
  const std::vector<int> affinity = within_affinity ? own_cpus() : topology.allowed_cpus;
  for (Core core : topology.cores) {
    std::erase_if(core.cpus, [&](int cpu) {
      return !std::binary_search(affinity.begin(), affinity.end(), cpu) ||
             !std::binary_search(topology.allowed_cpus.begin(), topology.allowed_cpus.end(), cpu);
    });
    if (!core.cpus.empty()) machine.cores.push_back(std::move(core));
  }
  narrow_pool(environment, machine.cores.size() < topology.cores.size(), machine);
  machine.nics = topology.nics;
  for (auto* gpus : {&machine.gpus, &machine.pool}) {
    for (auto& gpu : *gpus) {
      if (const auto found = topology.pci_devices.find(gpu.bus); found != topology.pci_devices.end())
        gpu.locality = found->second;
    }
  }
}

}  // namespace

bool may_have_gpus(const Environment& environment) {
  const auto names_gpus = [&](const char* name) {
    const std::string mask = lookup(environment, name).value_or("");
    return !parse_gpu_mask(mask.substr(0, mask.find(','))).empty();
  };
  // Only CUDA's mask can hide the GPUs of both makers, and on AMD's it gives way to HIP's.
  if (names_gpus(kHipMask) || names_gpus(kCudaMask)) return true;
  if (environment.contains(kCudaMask)) return false;
  if (names_gpus(kRocmMask) || lookup(environment, "HWLOC_XMLFILE")) return true;
  // A container may be given the library alone. /dev/dxg is WSL's.
  const std::string libraries = lookup(environment, "LD_LIBRARY_PATH").value_or("");
  const auto folders = split(libraries, ':');
  return exists("/proc/driver/nvidia/gpus") || exists("/dev/nvidiactl") || exists("/dev/kfd") || exists("/dev/dxg") ||
         std::any_of(folders.begin(), folders.end(), [](std::string_view folder) {
           return !folder.empty() && exists(resolve_path(folder, "libnvidia-ml.so.1"));
         });
}

Result<Machine> discover_machine(DiscoveryOptions options) {
  const Environment environment = current_environment();
  const auto file = lookup(environment, "HWLOC_XMLFILE");
  std::optional<Topology> topology = file ? try_topology() : std::nullopt;
  std::vector<std::string> notes;
  if (file && !topology) {
    notes.push_back(format("hwloc cannot read HWLOC_XMLFILE, {}", quote(*file)));
    if (options.for_dry_run)
      return Error{notes[0], "check that hwloc 2 is installed, and that lstopo --input reads the file"};
  }
  const bool only_described = options.for_dry_run && topology && !topology->is_this_machine;

  std::optional<Machine> machine = may_have_gpus(environment) ? std::nullopt : std::optional(Machine());
  if (!machine && !only_described) machine = ask_drivers(environment, notes);
  if (!machine && topology && !topology->gpus.empty()) machine = grant_described(environment, *topology);
  if (!machine)
    machine = (masks_suggest_rocm(environment) ? grant_by_rocm_rules : grant_by_cuda_rules)(environment, std::nullopt);
  machine->notes.insert(machine->notes.end(), notes.begin(), notes.end());

  if (!file && (options.wants_cores || !machine->gpus.empty())) topology = try_topology();
  // HWLOC_SYNTHETIC describes a machine too.
  if (topology) add_layout(environment, *topology, !options.for_dry_run || topology->is_this_machine, *machine);
  return std::move(*machine);
}

}  // namespace dlrun
