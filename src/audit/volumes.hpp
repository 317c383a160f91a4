// Tells whether equal paths on two nodes are one file.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "job/writes.hpp"

namespace dlrun {

bool is_network_type(std::string_view file_system_type);

// Pretend nodes, and containers on one machine, get the same for a device that they share.
Volume local_volume(std::string_view boot_id, std::uint64_t device);

// By st_dev, from the text of /proc/self/mountinfo.
std::map<std::uint64_t, Volume> read_volumes(std::string_view mount_info, std::string_view boot_id);

// A node that exports a folder sees it as local, so a network volume counts as equal to any.
inline bool is_same_volume(Volume one, Volume other) {
  return one == other || one == kNetworkVolume || other == kNetworkVolume;
}

}  // namespace dlrun
