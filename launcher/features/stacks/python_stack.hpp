#pragma once

#include <sys/types.h>
#include <cstdint>
#include <string_view>
#include <vector>
#include "base/result.hpp"
#include "protocol/inspection.hpp"

namespace dlrun {

// The source line of the instruction `offset` bytes into a code object of Python 3.`minor`, or 0 if it has none.
// `table` may be any bytes.
int find_python_line(int minor, std::string_view table, int first_line, std::int64_t offset);

// These block, and need nothing of the process: it may be stopped, or stuck in C with the GIL held.

// Whether the process holds a CPython interpreter. Fails if its memory is closed to this one.
Result<bool> runs_python(pid_t pid);

// The main thread's, innermost first, and never empty.
Result<std::vector<Frame>> read_python_stack(pid_t pid);

}  // namespace dlrun
