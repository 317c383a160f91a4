#pragma once

// Finds flags by name in all the tables. dlrun's own come first, then torchrun's, srun's and mpirun's.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "cli/flags.hpp"

namespace dlrun {

inline constexpr const char* kSeeHelp = "dlrun --help lists the options; those for the program go after its name";

struct KnownFlag {
  const Flag* flag;
  Dialect dialect;
};

// Underscores may stand for hyphens, and mpirun's long names may have one hyphen before them.
std::optional<KnownFlag> find_flag(std::string_view typed);

// Only torchrun's flags may be abbreviated. An abbreviation of dlrun's own would turn ambiguous with the next flag.
Result<KnownFlag> find_flag_or_prefix(std::string_view typed);

std::optional<Error> find_refusal(std::string_view typed);
std::optional<std::string> suggest_flag(std::string_view typed);
Error unknown_option(std::string_view typed);

// All that torchrun itself has, with those that are also dlrun's own.
std::vector<KnownFlag> flags_of_torchrun();

// For a peer's flag that is another name for one of dlrun's own.
std::string as_own(std::string_view name, Draft& draft, const std::string& value);

Result<> apply_flag(KnownFlag known, std::string_view typed, const std::string& value, Draft& draft);

}  // namespace dlrun
