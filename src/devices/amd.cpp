#include <unistd.h>

#include <cstdlib>

#include "base/text.hpp"
#include "devices/drivers.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

std::uint64_t property_of(std::string_view properties, std::string_view name) {
  for (const auto line : split(properties, '\n')) {
    const auto words = split_words(line);
    if (words.size() == 2 && words[0] == name) return std::strtoull(std::string(words[1]).c_str(), nullptr, 10);
  }
  return 0;
}

}  // namespace

// The kernel hides the properties of a node that a device cgroup denies.
Devices read_kfd(const std::string& root) {
  const std::string folder = root + "/sys/class/kfd/kfd/topology/nodes";
  const std::size_t nodes = list_directory(folder).size();
  std::vector<Device> devices;
  for (std::size_t node = 0; node < nodes; ++node) {
    const std::string properties = read_small_file(format("{}/{}/properties", folder, node)).value_or("");
    const auto property = [&](std::string_view name) { return property_of(properties, name); };
    const std::string file = format("{}/dev/dri/renderD{}", root, property("drm_render_minor"));
    if (property("simd_count") == 0 || access(file.c_str(), R_OK | W_OK) != 0) continue;
    const auto location = property("location_id");  // Bus, slot and function, in 8, 5 and 3 bits.
    devices.push_back({property("unique_id") == 0 ? "" : format("GPU-{:016x}", property("unique_id")),
                       bus_name(property("domain"), location >> 8U, (location >> 3U) & 0x1fU)});
  }
  return devices.empty() ? Devices() : devices;
}

}  // namespace dlrun
