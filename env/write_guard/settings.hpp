// What DLRUN_GUARD said when the process began.
#pragma once

#include <cstdint>
#include <string_view>

namespace dlrun::guard {

struct Settings {
  std::string_view entry;  // "DLRUN_GUARD=...", followed by a zero. Empty if the guard is off.
  std::uint32_t rank = 0;
  std::string_view socket;
  std::string_view working_directory;
  std::string_view private_folder;
  std::uint8_t* filter = nullptr;  // Null if it cannot be reached, as from some containers.

  bool is_on() const { return !entry.empty(); }
  bool diverts() const { return !private_folder.empty(); }
  bool has_pattern_for(std::string_view path) const;
  bool exempts(std::string_view path) const;
};

const Settings& settings();

}  // namespace dlrun::guard
