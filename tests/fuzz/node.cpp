// What an agent reads on its node: GPU masks, the table of mounts, and line tables out of a Python's memory.

#include <algorithm>
#include <set>

#include "audit/paths.hpp"
#include "base/text.hpp"
#include "devices/masks.hpp"
#include "features/stacks/python_stack.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

bool run_gpu_mask(std::string_view input) {
  const std::vector<Device> devices{{"GPU-aa11", "0:10:0"}, {"GPU-aa22", "0:20:0"}, {"GPU-bb33", "0:30:0"}};
  const auto granted = apply_mask(std::string(input), devices);
  std::set<std::string> buses;
  Strings ids;
  for (const auto& gpu : granted) {
    ids.push_back(gpu.id);
    if (gpu.id.starts_with("MIG-")) continue;  // These devices list no instances, so it is taken on trust.
    DLRUN_EXPECT(std::any_of(devices.begin(), devices.end(), [&](const Device& one) { return one.bus == gpu.bus; }));
    DLRUN_EXPECT(buses.insert(gpu.bus).second);
  }
  // A worker that is given those ids sees the same GPUs in the same order.
  const auto again = apply_mask(join(ids, ","), devices);
  DLRUN_EXPECT(std::equal(granted.begin(), granted.end(), again.begin(), again.end(),
                          [](const Gpu& one, const Gpu& other) { return one.bus == other.bus; }));
  return !granted.empty();
}

bool run_mounts(std::string_view input) {
  const auto volumes = read_volumes(input, "boot");
  DLRUN_EXPECT(volumes.size() <= split(input, '\n').size());
  for (const auto& [device, volume] : volumes) {
    DLRUN_EXPECT(volume == kNetworkVolume || volume == local_volume("boot", device));
  }
  return !volumes.empty();
}

bool run_python_lines(std::string_view input) {
  constexpr int kFirstLine = 1000;
  bool found = false;
  for (const int minor : {9, 10, 11}) {
    for (const std::int64_t offset : {0, 6, 300}) {
      const int line = find_python_line(minor, input, kFirstLine, offset);
      DLRUN_EXPECT(line >= 0);
      // Lines count from the code's first.
      if (line > 1) DLRUN_EXPECT(find_python_line(minor, input, kFirstLine - 1, offset) == line - 1);
      found |= line != 0 && line != kFirstLine;
    }
  }
  return found;
}

}  // namespace

Targets node_targets() {
  return {{"gpu_mask", run_gpu_mask, {"2,+0, 1gpu", "GPU-aa1,GPU-b,-1", "MIG-GPU-aa11/1/0"}},
          {"mounts",
           run_mounts,
           {"22 1 254:0 / / rw shared:1 - ext4 /dev/vda rw\n30 22 0:40 / /a rw - fuse.sshfs a: rw\n"}},
          {"python_lines", run_python_lines, {"\x04\x01\x08\xff\x02\x80", "\xd9\x04\x08\xe8\x45\x01\xf1\x06\x01\xf8"}}};
}

}  // namespace dlrun::fuzz
