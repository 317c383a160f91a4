#define FMT_HEADER_ONLY
#define FMT_STATIC_THOUSANDS_SEPARATOR ','  // Keeps the locales' tables out of the program.
#include "base/format.hpp"

#include <fmt/format.h>

namespace dlrun {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace dlrun
