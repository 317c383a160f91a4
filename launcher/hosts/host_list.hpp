#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace dlrun {

// Splits at commas and white space outside brackets, and leaves out empty items.
std::vector<std::string_view> split_host_list(std::string_view text);

// Expands Slurm's notation, "n[01-03,7],login", in Slurm's order and with repeats kept. Only the brackets are checked:
// the names have yet to pass check_host_name.
Result<std::vector<std::string>> expand_host_list(std::string_view text);

// The inverse, for names that pass check_host_name. Keeps their order. Only a number that ends a name becomes a range,
// since Slurm before 23.11 refuses text after the last bracket.
std::string compress_host_list(const std::vector<std::string>& names);

}  // namespace dlrun
