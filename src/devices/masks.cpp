#include "devices/masks.hpp"

#include <algorithm>
#include <climits>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

// Unlike lookup(), it tells an empty mask, which hides every GPU, from none.
std::optional<std::string> mask_in(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? std::nullopt : std::optional(found->second);
}

// "1gpu2" reads as 1.
std::optional<int> read_index(std::string_view entry) {
  if (entry.starts_with('+')) entry.remove_prefix(1);
  return parse_in_range(entry.substr(0, entry.find_first_not_of("0123456789")), 0, INT_MAX);
}

struct Match {
  std::string identity;
  std::string bus;
};

std::optional<Match> match_by_uuid(const std::string& entry, const std::vector<Device>& devices) {
  // The older form of a MIG id is MIG-GPU-UUID/INSTANCE/INSTANCE.
  const bool old_mig = entry.starts_with("MIG-GPU-");
  const std::string prefix = to_lower(old_mig ? entry.substr(4, entry.find('/') - 4) : entry);
  std::vector<Match> matches;
  for (const auto& device : devices) {
    if (to_lower(device.uuid).starts_with(prefix)) matches.push_back({old_mig ? entry : device.uuid, device.bus});
    for (const auto& instance : device.mig_instances) {
      if (to_lower(instance).starts_with(prefix)) matches.push_back({instance, device.bus});
    }
  }
  if (matches.size() == 1) return matches[0];
  // /proc knows no MIG instance, nor the UUID of a GPU that nobody has used yet.
  const bool cannot_tell =
      std::any_of(devices.begin(), devices.end(), [](const Device& one) { return one.uuid.empty(); }) ||
      (entry.starts_with("MIG-") &&
       std::all_of(devices.begin(), devices.end(), [](const Device& one) { return one.mig_instances.empty(); }));
  return matches.empty() && cannot_tell ? std::optional(Match{entry}) : std::nullopt;
}

std::vector<Gpu> all_of(const std::vector<Device>& devices) {
  const bool any_mig =
      std::any_of(devices.begin(), devices.end(), [](const Device& one) { return !one.mig_instances.empty(); });
  std::vector<Gpu> gpus;
  for (const auto& device : devices) {
    for (const auto& instance : device.mig_instances) gpus.push_back({instance, device.bus});
    if (device.mig_instances.empty()) gpus.push_back({any_mig ? device.uuid : std::to_string(gpus.size()), device.bus});
  }
  return gpus;
}

std::vector<Gpu> select(const std::optional<std::string>& mask, const std::optional<std::vector<Device>>& devices) {
  if (devices) return apply_mask(mask, *devices);
  std::vector<Gpu> gpus;
  for (auto& id : parse_gpu_mask(mask.value_or(""))) gpus.push_back({std::move(id)});
  return gpus;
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

std::vector<Gpu> apply_mask(const std::optional<std::string>& mask, const std::vector<Device>& devices) {
  if (!mask) return all_of(devices);
  const auto is_uuid = [](std::string_view entry) { return entry.starts_with("GPU-") || entry.starts_with("MIG-"); };
  const bool by_uuid = is_uuid(trim(*mask));
  std::vector<Gpu> gpus;
  std::vector<std::string> identities;
  for (const auto field : split(*mask, ',')) {
    std::string id(trim(field));
    std::optional<Match> match;
    if (by_uuid && is_uuid(id)) match = match_by_uuid(id, devices);
    if (const auto index = by_uuid ? std::nullopt : read_index(id); index && *index < std::ssize(devices)) {
      id = std::to_string(*index);
      match = {id, devices[*index].bus};
    }
    if (!match) break;
    if (std::find(identities.begin(), identities.end(), match->identity) != identities.end()) return {};
    identities.push_back(match->identity);
    gpus.push_back({std::move(id), match->bus});
  }
  return gpus;
}

Machine grant_by_cuda_rules(const Environment& environment, const std::optional<std::vector<Device>>& devices) {
  const auto mask = mask_in(environment, kCudaMask);
  Machine machine{.gpus = select(mask, devices), .pool = select(std::nullopt, devices)};
  // An entry such as -1 or none is how people end a list on purpose.
  const auto entries = split(mask ? std::string_view(*mask) : "", ',');
  const auto listed =
      std::find_if(entries.begin(), entries.end(), [](auto entry) { return parse_gpu_mask(entry).empty(); }) -
      entries.begin();
  if (std::ssize(machine.gpus) < listed) {
    machine.notes.push_back(
        format("{}={} leaves {}: CUDA stops at an entry that names no GPU here, and takes none if one is repeated",
               kCudaMask, quote(*mask), count_of(std::ssize(machine.gpus), "GPU")));
  }
  return machine;
}

Machine grant_by_rocm_rules(const Environment& environment, const std::optional<std::vector<Device>>& devices) {
  const auto first = mask_in(environment, kRocmMask);
  const auto* second_name = std::find_if(kSecondRocmMasks.begin(), kSecondRocmMasks.end(),
                                         [&](const char* name) { return environment.contains(name); });
  Machine machine{.gpus = select(first, devices), .mask_variable = kRocmMask, .pool = select(std::nullopt, devices)};
  if (second_name == kSecondRocmMasks.end()) return machine;
  const std::string& second = environment.find(*second_name)->second;
  if (!first) return {.gpus = select(second, devices), .mask_variable = *second_name, .pool = machine.pool};

  // Slurm writes the same ids into both. The runtime would apply them twice, and so find the wrong GPUs or none.
  machine.mask_is_wrong = true;
  if (second == *first) return machine;
  const auto left = std::exchange(machine.gpus, {});
  for (const auto& gpu : apply_mask(second, std::vector<Device>(left.size()))) {
    if (const auto index = read_index(gpu.id)) machine.gpus.push_back(left[*index]);
  }
  return machine;
}

std::string select_positions(std::string_view mask, const std::vector<int>& positions) {
  const auto ids = parse_gpu_mask(mask);
  std::vector<std::string> selected;
  for (const int position : positions) {
    if (position >= 0 && position < std::ssize(ids)) selected.push_back(ids[position]);
  }
  return join(selected, ",");
}

bool masks_suggest_rocm(const Environment& environment) {
  const auto rocm = mask_in(environment, kRocmMask);
  const bool is_slurms = rocm == mask_in(environment, kCudaMask) || rocm == mask_in(environment, "GPU_DEVICE_ORDINAL");
  return environment.contains(kHipMask) || (rocm && !is_slurms);
}

}  // namespace dlrun
