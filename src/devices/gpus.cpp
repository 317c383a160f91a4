#include "devices/gpus.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

std::string_view field_of(std::string_view information, std::string_view name) {
  for (const auto line : split(information, '\n')) {
    if (line.starts_with(name)) return trim(line.substr(name.size()));
  }
  return {};
}

// /proc lists every GPU of the host. A device cgroup, or a container's /dev, shows which of them are ours.
int count_usable_gpus(const std::string& root) {
  const std::string folder = root + "/proc/driver/nvidia/gpus";
  const bool devices_exist = access((root + "/dev/nvidiactl").c_str(), F_OK) == 0;
  int count = 0;
  for (const auto& bus : list_directory(folder)) {
    const std::string information = read_small_file(format("{}/{}/information", folder, bus)).value_or("");
    if (field_of(information, "GPU Excluded:") == "Yes") continue;
    const std::string device = format("{}/dev/nvidia{}", root, field_of(information, "Device Minor:"));
    // On a freshly booted machine, the first CUDA program makes the device files.
    if (!devices_exist || access(device.c_str(), R_OK | W_OK) == 0) ++count;
  }
  return count;
}

}  // namespace

std::vector<std::string> parse_gpu_mask(std::string_view mask) {
  std::vector<std::string> ids;
  for (const auto entry : split(mask, ',')) {
    const std::string id(trim(entry));
    const std::string lower = to_lower(id);
    if (id.empty() || id.starts_with('-') || lower == "nodevfiles" || lower == "none") break;
    if (std::find(ids.begin(), ids.end(), id) != ids.end()) return {};  // CUDA sees no device at all.
    ids.push_back(id);
  }
  return ids;
}

std::vector<std::string> granted_gpus(const Environment& environment, const std::string& root) {
  if (const auto mask = environment.find(kGpuMaskVariable); mask != environment.end()) {
    return parse_gpu_mask(mask->second);
  }
  std::vector<std::string> ids(count_usable_gpus(root));
  for (std::size_t index = 0; index < ids.size(); ++index) ids[index] = std::to_string(index);
  return ids;
}

}  // namespace dlrun
