#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/result.hpp"

namespace dlrun {

// Reads a file or a pipe that a user named; `what` is its role in messages, such as "hostfile". The file is UTF-8, or
// UTF-16 with a byte-order mark. The result is valid UTF-8 with no mark and no NUL, and its lines end in "\n".
Result<std::string> read_text_file(const std::string& path, std::string_view what);

// The size in bytes of the blank that starts `text`, or 0. Blanks are the space, the tab and the look-alikes that come
// along with text pasted from a web page, such as the no-break space. A newline is not one.
std::size_t blank_length(std::string_view text);

// "hosts.txt:3".
std::string place_in_file(std::string_view path, std::size_t line);

// `error` with "PLACE: " before its message.
Error located(std::string_view place, Error error);

}  // namespace dlrun
