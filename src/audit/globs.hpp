// From a pattern of --writer-only as it was typed to the forms that env/guard/patterns.hpp matches.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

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

}  // namespace dlrun
