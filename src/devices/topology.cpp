#include "devices/topology.hpp"

#include <hwloc.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "base/text.hpp"
#include "devices/library.hpp"

namespace dlrun {
namespace {

constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kAmd = 0x1002;

std::string_view info_of(const hwloc_obj& object, std::string_view name) {
  for (unsigned index = 0; index < object.infos_count; ++index) {
    if (name == object.infos[index].name) return object.infos[index].value;
  }
  return {};
}

bool is_gpu(const hwloc_obj& device) {
  constexpr unsigned kDisplayClass = 0x03;
  constexpr unsigned kAcceleratorClass = 0x12;
  const auto& pci = device.attr->pcidev;
  const unsigned kind = pci.class_id >> 8U;
  return (pci.vendor_id == kNvidia || pci.vendor_id == kAmd) && (kind == kDisplayClass || kind == kAcceleratorClass);
}

// hwloc's inline helpers need the library at link time, so only its exported functions and plain fields are used.
class Reader {
 public:
  bool load() {
    // The plug-ins open displays and GPU drivers, and take longer than all the rest.
    setenv("HWLOC_PLUGINS_BLACKLIST",
           "hwloc_gl,hwloc_opencl,hwloc_cuda,hwloc_nvml,hwloc_rsmi,hwloc_levelzero,hwloc_pci,hwloc_xml_libxml", 1);
    if (read_machine()) return true;
    // hwloc's own XML reader takes only what hwloc itself wrote.
    setenv("HWLOC_PLUGINS_BLACKLIST", "hwloc_gl,hwloc_opencl,hwloc_cuda,hwloc_nvml,hwloc_rsmi,hwloc_levelzero", 1);
    return read_machine();
  }

  Topology describe() const {
    Topology result{.cores = cores(),
                    .allowed_cpus = numbers(hwloc_.find<decltype(hwloc_topology_get_allowed_cpuset)>(
                        "hwloc_topology_get_allowed_cpuset")(topology_)),
                    .is_this_machine = hwloc_.call("hwloc_topology_is_thissystem", topology_) == 1,
                    .nics = nics()};
    std::map<int, std::string> by_cuda_ordinal;
    for (const hwloc_obj* device : objects(HWLOC_OBJ_PCI_DEVICE)) {
      const auto& pci = device->attr->pcidev;
      Device gpu{.bus = bus_name(pci.domain, pci.bus, pci.dev)};
      if (!result.pci_devices.emplace(gpu.bus, locality_of(*device)).second || !is_gpu(*device)) continue;
      for (const hwloc_obj* child = device->io_first_child; child != nullptr; child = child->next_sibling) {
        const std::string_view name = child->name == nullptr ? "" : child->name;
        if (const auto uuid = info_of(*child, "NVIDIAUUID"); !uuid.empty()) gpu.uuid = uuid;
        const auto ordinal = name.starts_with("cuda") ? parse_in_range(name.substr(4), 0, INT_MAX) : std::nullopt;
        if (ordinal) by_cuda_ordinal[*ordinal] = gpu.bus;
      }
      result.gpus_are_amd = pci.vendor_id == kAmd;
      result.gpus.push_back(std::move(gpu));
    }
    std::sort(result.gpus.begin(), result.gpus.end(),
              [](const auto& left, const auto& right) { return left.bus < right.bus; });
    for (auto& [ordinal, bus] : by_cuda_ordinal) result.cuda_order.push_back(std::move(bus));
    return result;
  }

 private:
  bool read_machine() {
    constexpr unsigned long kIncludeDisallowed = 1;  // Its name differs among hwloc's releases.
    if (hwloc_.call("hwloc_topology_init", &topology_) != 0) return false;
    hwloc_.call("hwloc_topology_set_flags", topology_, kIncludeDisallowed);
    hwloc_.call("hwloc_topology_set_io_types_filter", topology_, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    // Left to find the variable by itself, hwloc would describe this machine in place of a file that it cannot read.
    const char* file = std::getenv("HWLOC_XMLFILE");
    const bool found = file == nullptr || *file == '\0' || hwloc_.call("hwloc_topology_set_xml", topology_, file) == 0;
    if (found && hwloc_.call("hwloc_topology_load", topology_) == 0) return true;
    hwloc_.find<decltype(hwloc_topology_destroy)>("hwloc_topology_destroy")(topology_);
    return false;
  }

  std::vector<const hwloc_obj*> objects(hwloc_obj_type_t type) const {
    const int depth = hwloc_.call("hwloc_get_type_depth", topology_, type);
    std::vector<const hwloc_obj*> found;
    if (depth == HWLOC_TYPE_DEPTH_UNKNOWN || depth == HWLOC_TYPE_DEPTH_MULTIPLE) return found;
    const hwloc_obj* object =
        hwloc_.find<decltype(hwloc_get_obj_by_depth)>("hwloc_get_obj_by_depth")(topology_, depth, 0);
    for (; object != nullptr; object = object->next_cousin) found.push_back(object);
    return found;
  }

  std::vector<int> numbers(hwloc_const_bitmap_t set) const {
    std::vector<int> found;
    for (int bit = next_bit_(set, -1); bit >= 0; bit = next_bit_(set, bit)) found.push_back(bit);
    return found;
  }

  // The first memory node that hangs on this object, or the nearest above it. One below it could be any of several.
  static int numa_node_of(const hwloc_obj* object) {
    while (object != nullptr && object->memory_first_child == nullptr) object = object->parent;
    while (object != nullptr && object->type != HWLOC_OBJ_NUMANODE) object = object->memory_first_child;
    return object == nullptr ? -1 : static_cast<int>(object->os_index);
  }

  std::vector<Core> cores() const {
    auto units = objects(HWLOC_OBJ_CORE);
    if (units.empty()) units = objects(HWLOC_OBJ_PU);
    std::vector<Core> found;
    for (const hwloc_obj* unit : units) {
      const hwloc_obj* package = unit;
      while (package->parent != nullptr && package->type != HWLOC_OBJ_PACKAGE) package = package->parent;
      found.push_back({numbers(unit->cpuset), numa_node_of(unit), static_cast<int>(package->logical_index)});
    }
    return found;
  }

  Locality locality_of(const hwloc_obj& device) const {
    const hwloc_obj* holder = device.parent;
    while (holder->cpuset == nullptr) holder = holder->parent;
    Locality locality{numbers(holder->cpuset), numa_node_of(holder)};
    for (const hwloc_obj* above = device.parent; above != nullptr; above = above->parent) {
      locality.ancestors.insert(locality.ancestors.begin(), static_cast<int>(above->gp_index));
    }
    return locality;
  }

  std::vector<Nic> nics() const {
    std::vector<Nic> rdma;
    std::vector<Nic> plain;
    for (const hwloc_obj* device : objects(HWLOC_OBJ_OS_DEVICE)) {
      const auto type = device->attr->osdev.type;
      const auto state = info_of(*device, "Port1State");
      const bool is_up = state.empty() || state == "4" || info_of(*device, "Port2State") == "4";
      if (device->name == nullptr || !is_up) continue;
      if (type == HWLOC_OBJ_OSDEV_OPENFABRICS) rdma.push_back({device->name, locality_of(*device)});
      if (type == HWLOC_OBJ_OSDEV_NETWORK) plain.push_back({device->name, locality_of(*device)});
    }
    return rdma.empty() ? plain : rdma;
  }

  const Library hwloc_{"libhwloc.so.15"};  // Every release from 2.0 on.
  decltype(hwloc_bitmap_next)* next_bit_ = hwloc_.find<decltype(hwloc_bitmap_next)>("hwloc_bitmap_next");
  hwloc_topology_t topology_ = nullptr;
};

}  // namespace

std::optional<Topology> load_topology() {
  Reader reader;
  return reader.load() ? std::optional(reader.describe()) : std::nullopt;
}

}  // namespace dlrun
