// The temporary files of Rust's tempfile crate, by way of which safetensors saves. It opens `.tmpXXXXXX` through libc
// and renames it with a raw system call, so a thread is watched for as long as it has one.
//
// Where it cannot be watched, the file is not diverted, or that call would miss it. What became of it is found out when
// it is closed.
#pragma once

#include "write_guard/place.hpp"

namespace dlrun::guard::temporaries {

struct Temporary;

// Call before the file is opened, and `note_opened` after. Null for any other file.
Temporary* expect(Place& place, int flags);
void note_opened(Temporary* temporary, int file);
// It has been renamed or removed.
void note_gone(Place& place);

// Whether it is one of this process's that could not be diverted.
bool lies_in_place(std::string_view path);

// For a thread that can be watched no longer.
void abandon();
void end_idle_watch();

}  // namespace dlrun::guard::temporaries
