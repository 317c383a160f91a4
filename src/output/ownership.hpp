#pragma once

// Keeps one output directory from removing another's checkpoints. `cp -r` copies a link, so a checkpoints folder that
// is a link or a mount holds a note of the one output directory that it belongs to.

#include <string>
#include <vector>

#include "base/result.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

// Fails if the checkpoints folder of `root` is another output directory's. It changes nothing.
Result<> check_ownership(const std::string& root);

// Sets `adopted` on those that were in such a folder before it had its note, and so may be anyone's.
void flag_adopted(const std::string& root, std::vector<Found>& found);

// With the lease: checks ownership, surveys the checkpoints, and writes the note where one is due.
Result<std::vector<Found>> survey_as_owner(const std::string& root);

// Those of `expired` that must stay all the same, each with the reason as its `problem`: another run has saved its own
// checkpoints inside it, or a checkpoint that stays has a symbolic link into it.
std::vector<Found> find_needed(const std::string& root, const std::vector<std::string>& expired,
                               std::vector<std::string> kept);

}  // namespace dlrun
