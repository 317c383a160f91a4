// All that an import can learn of the process that it runs in. A fork can serve as a rank if each trait that the
// imports have read is the same for that rank.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "workers/feature.hpp"

namespace dlrun {

// Its variables, and under names that no variable can have, its arguments and CPUs.
using Traits = Environment;

// `head` is that of PythonCommand.
Traits traits_of(const RankStart& rank, std::size_t head);

std::set<std::string> differences(const Traits& one, const Traits& other);

// Those that differ among these ranks, or tell them from ranks on other nodes.
std::set<std::string> personal_traits(const std::vector<RankStart>& ranks, std::size_t head);

// The variables that the next attempt may change, and those that lead to this attempt's services.
std::set<std::string> passing_variables(const RankStart& rank);

// Whether the loader, the interpreter or an OpenMP library reads it in a way that the fork server cannot see.
bool is_read_unseen(const std::string& trait);

// Completes the sentence "its import ...".
std::string describe_read(const std::string& trait);

// The forms in which the fork server gets them: lists whose items each end with a zero.
std::string as_list(const std::vector<std::string>& items);
std::string variable_list(const RankStart& rank);
std::string argument_list(const RankStart& rank, std::size_t head);
std::string cpu_list(const RankStart& rank);

}  // namespace dlrun
