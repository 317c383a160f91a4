#pragma once

#include <cstdint>
#include <string_view>

namespace dlrun {

// The source line of the instruction `offset` bytes into a code object of Python 3.`minor`, or 0 if it has none.
// `table` may be any bytes.
int find_python_line(int minor, std::string_view table, int first_line, std::int64_t offset);

}  // namespace dlrun
