#include "audit/volumes.hpp"

#include <sys/sysmacros.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kNetworkTypes =
    "nfs nfs4 lustre gpfs beegfs ceph cifs smb3 9p virtiofs wekafs panfs afs gfs2 ocfs2 pvfs2 orangefs dvs cvfs fuse";
constexpr std::string_view kLocalFuseTypes =
    "fuse-overlayfs squashfuse squashfuse_ll fuse2fs unionfs unionfs-fuse mergerfs lxcfs snapfuse";

bool is_among(std::string_view word, std::string_view list) {
  const auto words = split_words(list);
  return std::find(words.begin(), words.end(), word) != words.end();
}

}  // namespace

bool is_network_type(std::string_view file_system_type) {
  constexpr std::string_view kFuse = "fuse.";
  return file_system_type.starts_with(kFuse) ? !is_among(file_system_type.substr(kFuse.size()), kLocalFuseTypes)
                                             : is_among(file_system_type, kNetworkTypes);
}

// FNV-1a, which is the same in every build.
Volume local_volume(std::string_view boot_id, std::uint64_t device) {
  Volume hash = 0xcbf29ce484222325;
  for (const char byte : format("{} {}", boot_id, device))
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash == kNetworkVolume ? 1 : hash;
}

std::map<std::uint64_t, Volume> read_volumes(std::string_view mount_info, std::string_view boot_id) {
  std::map<std::uint64_t, Volume> volumes;
  for (const std::string_view line : split(mount_info, '\n')) {
    // ID PARENT MAJOR:MINOR ROOT PLACE OPTIONS [TAGS...] - TYPE SOURCE OPTIONS
    const auto words = split_words(line);
    const auto dash = std::find(words.begin(), words.end(), "-");
    if (dash - words.begin() < 3 || words.end() - dash < 2) continue;
    const auto numbers = split(words[2], ':');
    const auto high = parse_natural(numbers.front());
    const auto low = parse_natural(numbers.back());
    if (!high || !low) continue;
    const std::uint64_t device = makedev(*high, *low);
    volumes[device] = is_network_type(dash[1]) ? kNetworkVolume : local_volume(boot_id, device);
  }
  return volumes;
}

}  // namespace dlrun
