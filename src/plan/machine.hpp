#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace dlrun {

inline constexpr const char* kCudaMask = "CUDA_VISIBLE_DEVICES";
inline constexpr const char* kRocmMask = "ROCR_VISIBLE_DEVICES";
inline constexpr const char* kHipMask = "HIP_VISIBLE_DEVICES";

// Where a device hangs. Everything is empty or negative when that is not known.
struct Locality {
  std::vector<int> cpus;
  int numa_node = -1;
  std::vector<int> ancestors;  // From the root of the machine down. The more of them two devices share, the closer.
};

struct Gpu {
  std::string id;  // As granted: an index, a UUID or a MIG id.
  std::string bus;
  Locality locality;
};

struct Core {
  std::vector<int> cpus;  // Its granted hardware threads.
  int numa_node = -1;
  int package = -1;
};

struct Nic {
  std::string name;
  Locality locality;
};

// What a job may use of one node.
struct Machine {
  std::vector<Gpu> gpus;                  // In the order in which a worker will see them.
  std::string mask_variable = kCudaMask;  // The one that takes their ids.
  bool mask_is_wrong = false;             // As the environment stands, a worker would see other GPUs than these.
  bool needs_bus_order = false;           // The ids count by PCI address, which CUDA does for sure only when told to.

  std::vector<Core> cores;  // Empty unless `gpus` or the user call for binding.
  std::vector<Gpu> pool;    // The GPUs that those cores serve: `gpus`, and those that other runs may use.
  std::vector<Nic> nics;
  std::vector<std::string> notes;  // For the user.

  // Its position in the pool. A mask may call a GPU by another name, and MIG instances share a bus.
  std::optional<int> slot_of(const Gpu& gpu) const {
    auto found = std::ranges::find(pool, gpu.id, &Gpu::id);
    if (found == pool.end() && !gpu.bus.empty() && std::ranges::count(pool, gpu.bus, &Gpu::bus) == 1)
      found = std::ranges::find(pool, gpu.bus, &Gpu::bus);
    return found == pool.end() ? std::nullopt : std::optional<int>(found - pool.begin());
  }

  const Gpu* find_gpu(const std::string& id) const {
    const auto found = std::ranges::find(gpus, id, &Gpu::id);
    return found == gpus.end() ? nullptr : &*found;
  }

  std::vector<std::string> gpu_ids() const {
    std::vector<std::string> ids;
    ids.reserve(gpus.size());
    for (const auto& gpu : gpus) ids.push_back(gpu.id);
    return ids;
  }
};

}  // namespace dlrun
