#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>
#include "protocol/writes.hpp"

namespace dlrun {

// From a pattern of --writer-only as it was typed to the forms that env/write_guard/patterns.hpp matches.

inline constexpr std::string_view kOutputPlaceholder = "{output_dir}";

// The pattern that matches just this text.
std::string quote_glob(std::string_view text);

// Makes a pattern absolute, unless it is one for names.
std::string anchor_glob(std::string_view typed, std::string_view directory, std::string_view output_directory);

// Gives the real path of an absolute one, or the same if there is none.
using FollowLinks = std::function<std::string(const std::string&)>;

// Makes an anchored pattern normal, and follows the links before its first wildcard. One that names a link gives two
// patterns, for the link and then for its target, since a rank may replace the one or write to the other.
std::vector<std::string> resolve_glob(std::string_view anchored, const FollowLinks& follow);

// The same for a path, of which only a part need exist. The root folder is the empty string.
std::string resolve_links(std::string_view path, const FollowLinks& follow);

// Similar paths, which differ only in numbers and in long runs of hex digits, and how messages show paths.

// Equal for similar paths.
std::string shape_of(std::string_view path);

// Similar paths as one, with `*` where they differ.
std::string fold(const std::vector<std::string>& similar);

// Printable, and relative if it lies in `directory`.
std::string show_path(std::string_view path, std::string_view directory);

// "--writer-only 'GLOB'", ready for a shell, for these similar paths and the later ones of their series.
std::string flag_for(const std::vector<std::string>& similar, std::string_view directory);
std::string flag_for_glob(std::string_view glob, std::string_view directory);

// The items by the shape of their `path`, in the order in which each shape first comes.
template <typename Item>
std::vector<std::vector<const Item*>> group_similar(const std::vector<Item>& items) {
  std::vector<std::vector<const Item*>> groups;
  std::map<std::string, std::size_t> places;
  for (const Item& item : items) {
    const auto [place, is_new] = places.try_emplace(shape_of(item.path), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(&item);
  }
  return groups;
}

template <typename Item>
std::vector<std::string> paths_of(const std::vector<const Item*>& items) {
  std::vector<std::string> paths;
  paths.reserve(items.size());
  for (const Item* item : items) paths.push_back(item->path);
  return paths;
}

// Tells whether equal paths on two nodes are one file.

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
