#include "protocol/packed_world.hpp"

#include <algorithm>

#include "base/limits.hpp"

namespace dlrun {
namespace {

// Counts up the number that ends `suffix` letters before the end of `name`: "n09.a" is followed by "n10.a".
std::string successor(std::string name, std::size_t suffix) {
  std::size_t end = name.size() - std::min(suffix, name.size());
  for (; end > 0 && name[end - 1] == '9'; --end) name[end - 1] = '0';
  if (end > 0 && name[end - 1] >= '0' && name[end - 1] < '9') {
    ++name[end - 1];
  } else {
    name.insert(end, 1, '1');
  }
  return name;
}

std::size_t common_suffix(const std::string& left, const std::string& right) {
  return std::mismatch(left.rbegin(), left.rend(), right.rbegin(), right.rend()).first - left.rbegin();
}

}  // namespace

PackedWorld pack_world(World world) {
  const auto hosts = std::exchange(world.hosts, {});
  const auto workers = std::exchange(world.workers, {});
  std::vector<HostRange> ranges;
  for (std::size_t node = 0; node < hosts.size(); ++node) {
    if (node > 0 && workers[node] == ranges.back().workers) {
      HostRange& range = ranges.back();
      if (range.count == 1) range.suffix = common_suffix(hosts[node - 1], hosts[node]);
      if (successor(hosts[node - 1], range.suffix) == hosts[node]) {
        ++range.count;
        continue;
      }
    }
    ranges.push_back({.first = hosts[node], .workers = workers[node]});
  }
  return {std::move(world), std::move(ranges)};
}

World unpack_world(PackedWorld packed) {
  World world = std::move(packed.rest);
  for (const auto& range : packed.ranges) {
    for (int index = 0; index < range.count && std::ssize(world.hosts) < kMaxHosts; ++index) {
      world.hosts.push_back(index == 0 ? range.first : successor(world.hosts.back(), range.suffix));
      world.workers.push_back(range.workers);
    }
  }
  world.addresses.resize(world.hosts.size());
  return world;
}

}  // namespace dlrun
