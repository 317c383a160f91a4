// The files that come with dlrun, found from where the program is. These functions touch file systems.
#pragma once

#include <string>
#include <string_view>

namespace dlrun {

inline constexpr std::string_view kPreloadLibraryName = "libdlrun-preload.so";

std::string own_library(std::string_view name);
std::string own_data(std::string_view name);

// The same file, in a form that LD_PRELOAD and PYTHONPATH can hold: they have no way to quote.
std::string as_list_entry(const std::string& path);

// After the user's own, since a sanitizer's library must come first.
void add_preloaded_library(std::string& list, const std::string& library);

}  // namespace dlrun
