// Work in a rank's private folder. Each function returns 0 or an errno.
#pragma once

#include "guard/place.hpp"

namespace dlrun::guard {

// Readies own() for a call that makes something new there.
int make_room(Place& place);

// Readies own() for `open` with these flags. What they would keep of the writer's file is copied.
int prepare_to_open(Place& place, int flags);

// As link and rename do, but by copying, so that they work between file systems. The new name appears whole.
int copy_file(const char* from, const char* to, Path& temporary, bool replace);

void drop_untouched_copy(Place& place);

}  // namespace dlrun::guard
