#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cli/draft.hpp"

namespace dlrun {

struct Flag {
  std::string_view names;  // "-N --nodes".
  std::string_view value;  // Its value's name; empty for a switch.
  std::string_view help;   // Empty for a peer's flag: only the man page explains those.

  // Returns what it expected instead of `value`, or nothing. A pair arrives as "NAME=VALUE".
  std::string (*apply)(Draft& request, const std::string& value);

  std::string_view last_name() const { return names.substr(names.rfind(' ') + 1); }
  bool value_is_optional() const { return value.starts_with('['); }
  bool takes_pair() const { return value == "NAME VALUE"; }
  bool takes_path() const { return value == "FILE" || value == "DIR"; }
};

// Flags of a peer that dlrun cannot honour.
struct RefusedFlag {
  std::string_view names;
  std::string_view alternative;
};

std::span<const Flag> own_flags();
std::span<const Flag> torchrun_flags();
std::span<const RefusedFlag> torchrun_refusals();
std::span<const Flag> srun_flags();
std::span<const RefusedFlag> srun_refusals();
std::span<const Flag> mpirun_flags();
std::span<const RefusedFlag> mpirun_refusals();
std::span<const RefusedFlag> horovodrun_refusals();

}  // namespace dlrun
