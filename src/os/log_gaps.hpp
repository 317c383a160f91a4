// A log that could not be written for a while, as on a full disk, goes on with a line that says how much is missing.
#pragma once

#include <string_view>

namespace dlrun {

// Writes that line if the file has a gap, then `bytes`. Returns 0, or the errno value that keeps a gap open. It blocks.
// Gaps are known by file, so the next attempt's descriptor marks one that the last attempt could not.
int write_to_log(int descriptor, std::string_view bytes);

// Ends a file's last line, unless it has an end already. `descriptor` appends to `path`.
void end_last_line(int descriptor, const char* path);

}  // namespace dlrun
