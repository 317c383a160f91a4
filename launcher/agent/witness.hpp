// A file in the output directory that a head and the voters race for, when they cannot reach each other. Both
// functions may block.
#pragma once

#include <string>

#include "succession/replica.hpp"

namespace dlrun {

// Its parent must exist. False unless witness files work in it.
bool make_witness_folder(const std::string& folder);

// `own_mark` is what those who come later find.
Witness make_witness_file(const std::string& file, Witness own_mark);

}  // namespace dlrun
