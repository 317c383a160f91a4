// Renaming folders for a rank that diverts. Each function that can fail returns 0 or an errno.
#pragma once

#include "write_guard/place.hpp"

namespace dlrun::guard {

// Whether `mkdir` with this mode is that of Python's mkdtemp or of `mktemp -d`.
bool is_temporary_folder(Place& place, mode_t mode);
// No other rank can guess the name of a folder that this one has made so.
void note_temporary_folder(Place& place);

// From a folder that is not diverted to a name that is. Other ranks may be using the folder, now or later, and the
// writer may yet rename it. So the rank gets a copy, unless it is a temporary folder of its own.
int divert_folder(Place& from, Place& to);

// The rank's own files in a folder follow it to its new name.
int move_own_files(Place& from, Place& to);

// The writer has renamed a folder to this name, and so replaced what the rank had copied to it earlier.
void drop_replaced_copies(Place& to);

}  // namespace dlrun::guard
