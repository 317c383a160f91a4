#include "client/failure.hpp"

#include <array>

namespace dlrun::client {
namespace {

constexpr std::array kNames{"ok",     "usage", "timeout",     "rank-gone",    "conflict",
                            "failed", "io",    "interrupted", "disconnected", "other"};
static_assert(kNames.size() == DLRUN_ERROR_OTHER + 1);

}  // namespace

Failure interrupted() { return {DLRUN_ERROR_INTERRUPTED, "a signal interrupted the wait"}; }

Failure as_failure(dlrun_status status, const Error& error) {
  return {status, error.hint.empty() ? error.message : error.message + "\nhint: " + error.hint};
}

const char* status_name(dlrun_status status) {
  return status >= 0 && status < std::ssize(kNames) ? kNames[status] : "unknown";
}

dlrun_status status_of_error_code(std::string_view code) {
  for (dlrun_status status = DLRUN_OK + 1; status < std::ssize(kNames); ++status) {
    if (code == kNames[status]) return status;
  }
  return DLRUN_ERROR_OTHER;
}

}  // namespace dlrun::client
