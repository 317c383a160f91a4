// Similar paths, which differ only in numbers and in long runs of hex digits, and how messages show paths.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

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

}  // namespace dlrun
