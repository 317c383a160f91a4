// Work in a rank's private folder. Each function that can fail returns 0 or an errno.
#pragma once

#include "write_guard/place.hpp"

namespace dlrun::guard {

int make_parents(Path& path);

// Readies own() for a call that makes something new there.
int make_room(Place& place);

// Readies own() for `open` with these flags. What they would keep of the writer's file is copied.
int prepare_to_open(Place& place, int flags);

// As link and rename do, but by copying, so that they work between file systems. The new name appears whole.
int copy_file(const char* from, const char* to, Path& temporary, bool replace);
int copy_link(const char* from, const char* to, Path& target);

// A stand-in is the copy of a file that the writer may yet move to the same name. Then it gives way, unless the rank
// has changed it.
int make_stand_in(const char* from, const char* to, Path& temporary);
bool may_be_stand_in(const struct stat& status);
bool stands_in_for(const struct stat& status, const char* original);

void drop_untouched_copy(Place& place);

}  // namespace dlrun::guard
