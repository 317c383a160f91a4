// Event files and time-stamped folders: each rank makes one under a name of its own, where the job should have one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace dlrun {

inline constexpr std::string_view kEventFileGlob = "*tfevents*";

bool is_event_file(std::string_view path);

// With `*` for each date and time, such as 20261225-121501, 2026-12-25, 12:15:01 or 1798200901.
std::string without_stamps(std::string_view path);

struct StampedFolder {
  std::string path;
  std::string glob;  // For it, its siblings, and those of another day's run.
};

// The innermost folder of this path that has a date or a time in its name. Those of the working directory do not count.
std::optional<StampedFolder> find_stamped_folder(std::string_view path, bool is_folder, std::string_view directory);

}  // namespace dlrun
